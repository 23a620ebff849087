use std::marker::PhantomData;
use std::ptr;

use crate::buffer::write_to;
use crate::ffi::{Handle, NO_STREAM, c_enum, filled, setters};
use crate::list::{Dependent, List};
use crate::tensor::{Memory, TensorHandle};
use crate::{Element, Parameters, Result, ShardedTensor, Sharding, SparseTensor, Unit, sys};

c_enum! {
    /// How the rows of a bag of ids combine. An empty bag gives zeros.
    pub enum Pooling {
        /// There are no bags: each id gives its row.
        None = GW_POOL_NONE,
        /// Their sum.
        Sum = GW_POOL_SUM,
        /// Their mean.
        Mean = GW_POOL_MEAN,
        /// The largest of each column. The first of equal values gets the gradient.
        Max = GW_POOL_MAX,
    }
}

/// The type of a look-up's ids or offsets.
pub trait Id: Element {}

impl Id for i32 {}
impl Id for i64 {}

/// A look-up that has yet to run. It borrows its ids and output until [`Sharding::look_up`] takes
/// it. The options follow torch's `embedding` and `embedding_bag`.
#[derive(Debug)]
#[must_use]
pub struct LookupBuilder<'a> {
    raw: sys::gw_lookup_options,
    unit: Unit,
    table: usize,
    ids: Memory,
    output: Memory,
    bag_length: Option<usize>,
    offsets: Option<Memory>,
    sample_weights: Option<Memory>,
    borrow: PhantomData<&'a mut ()>,
}

fn raw_or_null(tensor: Option<&TensorHandle>) -> *mut sys::gw_tensor {
    tensor.map_or(ptr::null_mut(), Handle::raw)
}

impl<'a> LookupBuilder<'a> {
    setters! {
        /// By default none. Without [`Self::offsets`] or [`Self::bag_length`], the ids are one bag.
        pooling: Pooling,
        /// Makes the last offset end the last bag.
        include_last_offset: bool,
        /// This id gets no gradient, and a bag leaves it out.
        padding_index: usize,
        /// Rows with a larger norm are first scaled down to this, for good. It needs
        /// [`Sharding::look_up_mut`].
        max_norm: f64,
        /// The p of that norm, which may be infinity. By default 2.
        norm_type: f64,
        /// Says that the gradient of the sample weights will be asked for.
        trains_sample_weights: bool,
        /// Makes a bad id end the step on all ranks. Where the look-up is not collective, every
        /// rank gets its failure from the next [`finish`](crate::Accumulator::finish) of tables,
        /// which this rank must therefore call too.
        is_training: bool,
    }

    /// Where in the ids each bag starts.
    pub fn offsets(mut self, offsets: &'a [impl Id]) -> Self {
        self.offsets = Some(Memory::readable(offsets));
        self
    }

    /// In place of offsets, makes a bag of each so many ids.
    pub fn bag_length(mut self, length: usize) -> Self {
        self.bag_length = Some(length);
        self
    }

    /// A factor of the table's type for each id, under [`Pooling::Sum`].
    pub fn sample_weights(mut self, weights: &'a [impl Element]) -> Self {
        self.sample_weights = Some(Memory::readable(weights));
        self
    }

    pub(super) fn has_max_norm(&self) -> bool {
        self.raw.max_norm > 0.0
    }

    /// Until the result has run it points into this value's memory, and must not outlive it.
    pub(super) fn build(&self, sharding: &Sharding, parameters: &Parameters) -> Result<Lookup> {
        let width = sharding.width(self.unit, self.table)?;
        let shape = match self.bag_length {
            Some(length) => vec![self.output.length() / width, length],
            None => vec![self.ids.length()],
        };
        let (ids, output) = (self.ids.wrap(&shape)?, self.output.wrap_matrix(width)?);
        let offsets = self.offsets.as_ref().map(|it| it.wrap(&[it.length()])).transpose()?;
        let weights = self.sample_weights.as_ref().map(|it| it.wrap(&shape)).transpose()?;
        let (offsets, weights) = (raw_or_null(offsets.as_ref()), raw_or_null(weights.as_ref()));
        let (table, ids, output) = (self.table as i32, ids.raw(), output.raw());
        // SAFETY: the list is locked, and the call touches no tensor's memory.
        let handle = sharding.handle.with(|it| unsafe {
            Handle::new(|made| {
                sys::gw_lookup_create(it, table, ids, offsets, weights, output, &self.raw, made)
            })
        })?;
        Ok(Lookup { handle: Dependent::new(handle, Some(&parameters.list)), width })
    }
}

/// A look-up that has run, with what its backward pass needs. It borrows nothing. To train the
/// table, give it to [`Accumulator::add_lookup`](crate::Accumulator::add_lookup).
#[derive(Debug)]
pub struct Lookup {
    handle: Dependent<sys::gw_lookup>,
    width: usize,
}

impl Lookup {
    /// Describes a look-up for [`Sharding::look_up`]. `output` gets a row for each bag, or without
    /// pooling for each id, end to end.
    pub fn builder<'a, T: Element>(
        table: ShardedTensor<T>,
        ids: &'a [impl Id],
        output: &'a mut [T],
    ) -> LookupBuilder<'a> {
        // SAFETY: the call is thread safe, and the struct is the header's.
        let raw = unsafe { filled(|raw, size| sys::gw_lookup_options_init(raw, size)) };
        LookupBuilder {
            raw: raw.expect("the library knows this struct"),
            unit: table.unit,
            table: table.index,
            ids: Memory::readable(ids),
            output: Memory::writable(output),
            bag_length: None,
            offsets: None,
            sample_weights: None,
            borrow: PhantomData,
        }
    }

    /// Fills this rank's gradients, given that of the output and before the table changes. `table`
    /// has the table's shape, and gets a row for each id: an accumulator has no need of it.
    ///
    /// It borrows the parameters because the sample weights' gradient reads the table's rows.
    pub fn gradients<T: Element>(
        &self,
        parameters: &Parameters,
        output_gradient: &[T],
        table: Option<&mut SparseTensor<T>>,
        sample_weights: Option<&mut [T]>,
    ) -> Result<()> {
        self.list().require_same(&parameters.list)?;
        self.list().fence.require_intact()?;
        let given = Memory::readable(output_gradient).wrap_matrix(self.width)?;
        let weights = sample_weights.map(Memory::writable);
        let weights = weights.map(|it| it.wrap(&[it.length()])).transpose()?;
        let fill = |rows: Option<&TensorHandle>| {
            let (rows, weights) = (raw_or_null(rows), raw_or_null(weights.as_ref()));
            // SAFETY: the list is locked and borrowed, and the call ends within the other borrows.
            self.handle.call(|it| unsafe {
                sys::gw_lookup_gradients(it, given.raw(), rows, weights, NO_STREAM)
            })
        };
        match table {
            Some(table) => write_to(table, |rows| fill(Some(rows))),
            None => fill(None),
        }
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_lookup {
        self.handle.raw()
    }

    pub(crate) fn list(&self) -> &List {
        &self.handle.lists()[0]
    }
}
