use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;

use crate::ffi::{integer, integers, number, text};
use crate::list::{Dependent, List};
use crate::{Element, Error, Parameters, Result, sys};

mod fence;
mod gathering;
mod lookup;
mod options;
mod tables;

pub(crate) use fence::Fence;
pub use gathering::Gathered;
pub use lookup::{Id, Lookup, LookupBuilder, Pooling};
pub use options::ShardingBuilder;

/// Weights of which the ranks of a list hold one copy between them.
///
/// Add units and their tensors, commit, and give the tensors to [`Parameters::add_sharded`]. Then
/// [gather](Self::gather) a unit whenever it is needed, or [look ids up](Self::look_up) in a table.
/// The methods that touch weights take the list that it was made from, and refuse any other.
#[derive(Debug)]
pub struct Sharding {
    handle: Dependent<sys::gw_sharding>,
    id: u64,
    info: sys::gw_sharding_info,
    /// The tensors of each unit.
    units: Vec<Range<usize>>,
    shapes: Vec<Vec<usize>>,
}

/// Stands for tensors that are gathered together, such as a layer's, in the sharding that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Unit {
    sharding: u64,
    index: usize,
}

/// Stands for a tensor whose elements are `T`, in the sharding that gave it.
#[derive(Clone, Copy, Debug)]
pub struct ShardedTensor<T: Element> {
    unit: Unit,
    pub(crate) index: usize,
    element: PhantomData<T>,
}

impl<T: Element> ShardedTensor<T> {
    /// The unit that it is gathered with.
    pub fn unit(self) -> Unit {
        self.unit
    }
}

impl Sharding {
    /// A sharding over all ranks of a list, with no units yet. Collective.
    pub fn new(parameters: &Parameters) -> Result<Self> {
        Self::builder().build(parameters)
    }

    /// A sharding with several copies, each over some of the ranks.
    pub fn builder() -> ShardingBuilder {
        ShardingBuilder::default()
    }

    /// How many ranks hold one copy.
    pub fn ranks(&self) -> usize {
        self.info.ranks as usize
    }

    /// Whether they map it in shared memory. Gathering then costs nothing, and is not collective.
    pub fn is_single_copy(&self) -> bool {
        self.info.is_single_copy != 0
    }

    /// Starts a unit. Errors call it `name`.
    pub fn add_unit(&mut self, name: &str) -> Result<Unit> {
        let name = text(name, "name")?;
        // SAFETY: the list is locked.
        let add = |it| number(|unit| unsafe { sys::gw_sharding_add_unit(it, name.as_ptr(), unit) });
        let index = self.handle.with(add)?;
        self.units.push(self.shapes.len()..self.shapes.len());
        Ok(Unit { sharding: self.id, index })
    }

    /// Adds a tensor to the newest unit. Unless it is in a single copy, `T` is floating-point.
    pub fn add_tensor<T: Element>(&mut self, shape: &[usize]) -> Result<ShardedTensor<T>> {
        let dimensions = integer(shape.len(), "the number of dimensions")?;
        let (dtype, extents) = (T::DTYPE as i32, integers(shape, "an extent")?);
        // SAFETY: the list is locked, and the array has that length.
        let index = self.handle.with(|it| unsafe {
            number(|at| {
                sys::gw_sharding_add_tensor(
                    it,
                    dtype,
                    dimensions,
                    extents.as_ptr(),
                    ptr::null(),
                    at,
                )
            })
        })?;
        Ok(self.push(index, shape))
    }

    /// Records the tensor that the library has just added to the newest unit.
    fn push<T: Element>(&mut self, index: usize, shape: &[usize]) -> ShardedTensor<T> {
        let unit = Unit { sharding: self.id, index: self.units.len() - 1 };
        self.units[unit.index].end += 1;
        self.shapes.push(shape.into());
        ShardedTensor { unit, index, element: PhantomData }
    }

    /// Checks that all ranks added the same, and allocates it as zeros. No more can be added.
    /// Collective.
    pub fn commit(&mut self) -> Result<()> {
        let _turn = self.list().group.turn()?;
        // SAFETY: the list is locked, and it is this thread's turn.
        self.handle.call(|it| unsafe { sys::gw_sharding_commit(it) })
    }

    /// The shape of a whole tensor.
    pub fn shape<T: Element>(&self, tensor: ShardedTensor<T>) -> Result<&[usize]> {
        self.require_own(tensor.unit).map(|()| &*self.shapes[tensor.index])
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_sharding {
        self.handle.raw()
    }

    pub(crate) fn list(&self) -> &List {
        &self.handle.lists()[0]
    }

    fn require_own(&self, unit: Unit) -> Result<()> {
        if unit.sharding == self.id {
            return Ok(());
        }
        Err(Error::argument("the unit or tensor is from another sharding"))
    }
}
