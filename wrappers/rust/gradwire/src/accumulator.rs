use crate::ffi::{Handle, NO_STREAM};
use crate::list::{Dependent, List};
use crate::{
    AnyKey, AnyTensor, Element, Key, Lookup, Parameters, Result, SparseTensor, Tensor, sys,
};

/// Takes the reducer's place for some dense parameters or some tables, of one
/// [`Sharding`](crate::Sharding) or of none.
///
/// The ranks hold a single average of each gradient, which only a sharded optimizer can step with.
/// They may give different gradients, in any order and in different numbers of passes. Dropping it
/// waits for the last [flush](Self::flush) to arrive.
#[derive(Debug)]
pub struct Accumulator {
    handle: Dependent<sys::gw_accumulator>,
    keys: Vec<AnyKey>,
}

impl Accumulator {
    /// The accumulator of all parameters of a list. Collective.
    pub fn new(parameters: &Parameters) -> Result<Self> {
        Self::new_for(parameters, parameters.iter().map(|(key, ..)| key))
    }

    /// Like [`Self::new`], for some parameters. A list may have several accumulators.
    pub fn new_for(
        parameters: &Parameters,
        keys: impl IntoIterator<Item = impl Into<AnyKey>>,
    ) -> Result<Self> {
        let keys = Vec::from_iter(keys.into_iter().map(Into::into));
        let (count, indices) = parameters.list.indices(keys.iter().copied())?;
        let (list, _turn) = (parameters.list.lock(), parameters.group().turn()?);
        // SAFETY: the list is locked, it is this thread's turn, and the array has that length.
        let handle = unsafe {
            Handle::new(|it| sys::gw_accumulator_create(list.raw(), count, indices.as_ptr(), it))
        }?;
        Ok(Self { handle: Dependent::new(handle, Some(&parameters.list)), keys })
    }

    /// Adds one backward pass's gradient, with no copy. It is freed once it has been summed.
    pub fn add<T: Element>(&mut self, key: Key<T>, gradient: Tensor<T>) -> Result<()> {
        let index = self.list().index(key)? as i32;
        // SAFETY: the list is locked, it is this thread's turn, and the gradient moves into it.
        self.in_turn(|it| unsafe { sys::gw_accumulator_add(it, index, gradient.as_raw()) })
    }

    /// Like [`Self::add`], for a look-up in a table, given the gradient of its output. That has a
    /// row for each bag, and is held until [`Self::finish`].
    pub fn add_lookup<T: Element>(
        &mut self,
        key: Key<T>,
        lookup: &Lookup,
        output_gradient: Tensor<T>,
    ) -> Result<()> {
        let index = self.list().index(key)? as i32;
        self.list().require_same(lookup.list())?;
        // SAFETY: the list is locked, which covers the look-up. It is this thread's turn, and the
        // gradient moves into it.
        self.in_turn(|it| unsafe {
            sys::gw_accumulator_add_lookup(it, index, lookup.as_raw(), output_gradient.as_raw())
        })
    }

    /// Like [`Self::add`], for some rows of a [table](crate::Sharding::add_table).
    pub fn add_sparse<T: Element>(&mut self, key: Key<T>, gradient: SparseTensor<T>) -> Result<()> {
        let index = self.list().index(key)? as i32;
        // SAFETY: the list is locked, it is this thread's turn, and the gradient moves into it.
        self.in_turn(|it| unsafe { sys::gw_accumulator_add(it, index, gradient.as_raw()) })
    }

    /// Starts sending what it holds, as after each unit's backward pass. Collective, except in
    /// shared memory; a rank that is in [`Self::end_pass`] or [`Self::finish`] takes part too.
    pub fn flush(&mut self) -> Result<()> {
        // SAFETY: the list is locked, and it is this thread's turn.
        self.in_turn(|it| unsafe { sys::gw_accumulator_flush(it, NO_STREAM) })
    }

    /// Ends a backward pass. Except in shared memory, it waits for the other ranks' to end.
    pub fn end_pass(&mut self) -> Result<()> {
        // SAFETY: the list is locked, and it is this thread's turn.
        self.in_turn(|it| unsafe { sys::gw_accumulator_end_pass(it, NO_STREAM) })
    }

    /// Makes the list's gradients the averages. More passes may follow, and add to them. Collective.
    pub fn finish(&mut self) -> Result<()> {
        // SAFETY: the list is locked, and it is this thread's turn.
        self.in_turn(|it| unsafe { sys::gw_accumulator_finish(it, NO_STREAM) })
    }

    /// After [`Self::finish`], a copy of this rank's part of an average, with one dimension.
    ///
    /// In shared memory, 16-bit gradients give `f32`. There another rank's next pass adds to it, so
    /// all ranks must step or pass a barrier first. A table's has this rank's rows that were
    /// touched, and is `f32` for a 16-bit type anywhere.
    pub fn shard(&self, key: impl Into<AnyKey>) -> Result<Option<AnyTensor>> {
        let index = self.list().index(key)? as i32;
        self.handle.with(|it| {
            // SAFETY: the list stays locked until the copy is made.
            unsafe { Handle::optional(|found| sys::gw_accumulator_shard(it, index, found)) }?
                .map(|found| AnyTensor::describe(found)?.try_clone())
                .transpose()
        })
    }

    /// Forgets its gradients, which a step does not. All ranks must call it equally often.
    pub fn clear(&mut self) -> Result<()> {
        self.clear_for(self.keys.clone())
    }

    /// Like [`Self::clear`], for some parameters.
    pub fn clear_for(&mut self, keys: impl IntoIterator<Item = impl Into<AnyKey>>) -> Result<()> {
        let (count, indices) = self.list().indices(keys)?;
        // SAFETY: the list is locked, it is this thread's turn, and the array has that length.
        self.in_turn(|it| unsafe { sys::gw_accumulator_clear(it, count, indices.as_ptr()) })
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_accumulator {
        self.handle.raw()
    }

    fn list(&self) -> &List {
        &self.handle.lists()[0]
    }

    fn in_turn(&self, call: impl FnOnce(*mut sys::gw_accumulator) -> sys::gw_status) -> Result<()> {
        let _turn = self.list().group.turn()?;
        self.handle.call(call)
    }
}
