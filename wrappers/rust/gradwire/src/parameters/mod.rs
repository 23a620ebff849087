use std::ffi::c_char;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::ptr;
use std::sync::Arc;

use crate::error::check;
use crate::ffi::{NO_STREAM, integer, number, text};
use crate::list::List;
use crate::request::{RequestOut, Work};
use crate::{AnyKey, AnyTensor, DType, Element, Error, Group, Key, Request, Result, Tensor, sys};

mod checksums;
mod gradients;
mod sharded;

pub use gradients::Placement;

type Add = unsafe extern "C" fn(
    *mut sys::gw_parameters,
    *const c_char,
    *mut sys::gw_tensor,
    sys::gw_layout,
    *mut i32,
) -> sys::gw_status;

/// The named weights of a model, of which every rank of a group holds a copy.
///
/// The list owns the weights: `parameters[key]` is their slice, and whatever changes them takes
/// `&mut Parameters`. Indexing panics if the key is from another list, or is of
/// [sharded](Self::add_sharded) weights.
#[derive(Debug)]
pub struct Parameters {
    pub(crate) list: Arc<List>,
    items: Vec<Item>,
    holders: Vec<Group>,
    /// Why the weights here are no longer the ones that the library has.
    abandoned: Option<Error>,
}

#[derive(Debug)]
struct Item {
    name: String,
    weights: AnyTensor,
    /// The shape of weights that are in a sharding. `weights` is then empty.
    sharded_shape: Option<Vec<usize>>,
    gradient: Option<AnyTensor>,
    /// Whether that came with a placement, and so may stand beside a reducer.
    placed: bool,
}

impl Parameters {
    /// An empty list. Add parameters in the order of the forward pass, then commit them.
    pub fn new(group: &Group) -> Result<Self> {
        Ok(Self {
            list: List::new(group)?,
            items: Vec::new(),
            holders: Vec::new(),
            abandoned: None,
        })
    }

    /// Adds floating-point weights with dense gradients, under a unique name.
    pub fn add<T: Element>(&mut self, name: &str, weights: Tensor<T>) -> Result<Key<T>> {
        self.add_with(sys::gw_parameters_add, name, weights, sys::GW_DENSE)
    }

    /// Adds a table whose gradients are some of its rows.
    pub fn add_sparse<T: Element>(&mut self, name: &str, weights: Tensor<T>) -> Result<Key<T>> {
        self.add_with(sys::gw_parameters_add, name, weights, sys::GW_SPARSE)
    }

    /// Adds weights that are each rank's own, such as an expert: names and shapes may differ. They
    /// are never broadcast, reduced or sharded, and every rank's count in a gradient norm.
    pub fn add_local<T: Element>(&mut self, name: &str, weights: Tensor<T>) -> Result<Key<T>> {
        self.add_with(sys::gw_parameters_add_local, name, weights, sys::GW_DENSE)
    }

    /// Like [`Self::add_local`], for a table whose gradients are some of its rows.
    pub fn add_local_sparse<T: Element>(
        &mut self,
        name: &str,
        weights: Tensor<T>,
    ) -> Result<Key<T>> {
        self.add_with(sys::gw_parameters_add_local, name, weights, sys::GW_SPARSE)
    }

    fn add_with<T: Element>(
        &mut self,
        add: Add,
        name: &str,
        weights: Tensor<T>,
        layout: sys::gw_layout,
    ) -> Result<Key<T>> {
        let key = text(name, "name")?;
        // SAFETY: the list is locked, and the weights move into it.
        check(unsafe {
            add(self.list.lock().raw(), key.as_ptr(), weights.as_raw(), layout, ptr::null_mut())
        })?;
        Ok(self.push(name, weights, None))
    }

    /// Records the parameter that the library has just added.
    fn push<T: Element>(
        &mut self,
        name: &str,
        weights: Tensor<T>,
        sharded_shape: Option<Vec<usize>>,
    ) -> Key<T> {
        let (name, weights) = (name.into(), weights.into());
        self.items.push(Item { name, weights, sharded_shape, gradient: None, placed: false });
        Key(self.key_at(self.len() - 1), PhantomData)
    }

    /// With [`DType::Bfloat16`], dense `f32` gradients cross between hosts in that type. They are
    /// still summed in `f32`, and all ranks get the same bits. Call it before the first commit, on
    /// all ranks alike.
    pub fn set_wire_dtype(&mut self, dtype: DType) -> Result<()> {
        // SAFETY: the list is locked.
        check(unsafe { sys::gw_parameters_set_wire_dtype(self.list.lock().raw(), dtype as i32) })
    }

    /// Checks that all ranks added the same, and makes it usable. More may follow. Collective.
    pub fn commit(&mut self) -> Result<()> {
        let (list, _turn) = (self.list.lock(), self.list.group.turn()?);
        // SAFETY: the list is locked, and it is this thread's turn.
        check(unsafe { sys::gw_parameters_commit(list.raw()) })
    }

    /// The ranks that hold a copy.
    pub fn group(&self) -> &Group {
        &self.list.group
    }

    /// How many parameters have been added.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether none has.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Each parameter's key, name and weights, in order. Sharded weights are empty.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (AnyKey, &str, &AnyTensor)> {
        self.items
            .iter()
            .enumerate()
            .map(|(at, item)| (self.key_at(at), &*item.name, &item.weights))
    }

    /// The key of the parameter with this name.
    pub fn key<T: Element>(&self, name: &str) -> Result<Key<T>> {
        let (key, list) = (text(name, "name")?, self.list.lock());
        // SAFETY: the list is locked.
        let index = number(|at| unsafe { sys::gw_parameters_find(list.raw(), key.as_ptr(), at) })?;
        self.items[index].weights.dense::<T>().map_err(|error| error.about_parameter(name))?;
        Ok(Key(self.key_at(index), PhantomData))
    }

    /// Ends the list and gives its weights back, in order: for a new list, after [`Group::shrink`].
    /// Sharded weights are empty, and come back from a checkpoint.
    pub fn into_weights(self) -> Vec<(String, AnyTensor)> {
        self.items.into_iter().map(|item| (item.name, item.weights)).collect()
    }

    /// Copies rank `root`'s weights, but for local ones, to every other rank. Collective.
    pub fn broadcast(&mut self, root: usize) -> Result<()> {
        self.call_broadcast(root, ptr::null_mut())
    }

    /// Starts [`Self::broadcast`].
    pub fn start_broadcast(mut self, root: usize) -> Result<Request<Self>> {
        // SAFETY: the library keeps the weights alive, and the request hides them meanwhile.
        let work = unsafe { Work::start(|out| self.call_broadcast(root, out)) }?;
        Ok(Request::new(work, self))
    }

    fn call_broadcast(&mut self, root: usize, out: RequestOut) -> Result<()> {
        self.require_attached()?;
        let root = integer(root, "root")?;
        let (list, _turn) = (self.list.lock(), self.list.group.turn()?);
        // SAFETY: the list is locked, it is this thread's turn, and the weights are not borrowed.
        check(unsafe { sys::gw_parameters_broadcast(list.raw(), root, NO_STREAM, out) })
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_parameters {
        self.list.lock().raw()
    }

    fn key_at(&self, index: usize) -> AnyKey {
        AnyKey { list: self.list.id, index }
    }

    pub(crate) fn shape(&self, key: AnyKey) -> &[usize] {
        let item = &self.items[key.index];
        item.sharded_shape.as_deref().unwrap_or(item.weights.shape())
    }

    pub(crate) fn require_attached(&self) -> Result<()> {
        self.abandoned.clone().map_or(Ok(()), Err)
    }

    /// After a sharded step was cut short, swaps the weights that other ranks may still be writing
    /// to for copies. The library has the old ones, so the list takes no more work.
    pub(crate) fn abandon_shared_weights(&mut self, cause: &Error) {
        for item in self.items.iter_mut().filter(|item| item.weights.shared) {
            // If no copy can be made they are left empty, and `cause` is still the first error.
            let _ = item.weights.reclaim::<()>(&Err(cause.clone()));
            self.abandoned = Some(cause.clone());
        }
    }

    fn weights<T: Element>(&self, key: Key<T>) -> *mut [T] {
        let index = self.list.index(key).unwrap_or_else(|error| panic!("{error}"));
        let Item { name, weights, sharded_shape, .. } = &self.items[index];
        assert!(sharded_shape.is_none(), "parameter {name:?} is sharded: gather its unit");
        weights.values()
    }
}

impl<T: Element> Index<Key<T>> for Parameters {
    type Output = [T];

    fn index(&self, key: Key<T>) -> &[T] {
        // SAFETY: a key of this list has its parameter's type, and writers need `&mut self`.
        unsafe { &*self.weights(key) }
    }
}

impl<T: Element> IndexMut<Key<T>> for Parameters {
    fn index_mut(&mut self, key: Key<T>) -> &mut [T] {
        // SAFETY: a key of this list has its parameter's type, and readers need `&self`.
        unsafe { &mut *self.weights(key) }
    }
}
