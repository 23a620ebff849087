//! Lending sharded weights while nothing changes them.
//!
//! Steps, loads and writes all take `&mut Parameters`, and the list's fence holds other ranks'
//! changes to the same calls. So weights stay as they are for as long as their list is borrowed.

use std::ops::Index;

use crate::ffi::{Handle, NO_STREAM, integer};
use crate::{AnyTensor, Element, Parameters, Result, ShardedTensor, Sharding, Unit, sys};

/// A unit whose weights are whole: `gathered[tensor]` is a slice. Dropping it lets other units have
/// the memory. Indexing panics if the tensor is from another unit.
#[derive(Debug)]
#[must_use]
pub struct Gathered<'a> {
    sharding: &'a Sharding,
    unit: Unit,
    /// They keep their memory, even if another guard drops the same unit first.
    tensors: Vec<AnyTensor>,
}

impl Sharding {
    /// Makes a unit whole, and prefetches the one that followed it last time. Unless it is a
    /// [single copy](Self::is_single_copy), all ranks of a copy must gather and drop the same units
    /// in the same order.
    ///
    /// It borrows the parameters because a step or a load changes the weights.
    pub fn gather<'a>(&'a self, parameters: &'a Parameters, unit: Unit) -> Result<Gathered<'a>> {
        self.list().require_same(&parameters.list)?;
        self.require_own(unit)?;
        self.list().fence.require_intact()?;
        let _turn = self.list().group.turn()?;
        // SAFETY: the list is locked, it is this thread's turn, and no memory that is lent changes.
        let gather = |it| unsafe { sys::gw_sharding_gather(it, unit.index as i32, NO_STREAM) };
        self.handle.call(gather)?;
        let mut gathered = Gathered { sharding: self, unit, tensors: Vec::new() };
        for index in self.units[unit.index].clone() {
            // SAFETY: the list is locked.
            gathered.tensors.push(AnyTensor::describe(self.handle.with(|it| unsafe {
                Handle::new(|weights| sys::gw_sharding_weights(it, index as i32, weights))
            })?)?);
        }
        Ok(gathered)
    }

    /// Gathers a tensor, lends it to `change` on every rank, and commits what rank `root` wrote. The
    /// others' writes are dropped, as is a write that panics. Collective.
    pub fn write<T: Element>(
        &self,
        parameters: &mut Parameters,
        tensor: ShardedTensor<T>,
        root: usize,
        change: impl FnOnce(&mut [T]),
    ) -> Result<()> {
        let root = integer(root, "root")?;
        let draft = Draft(self.gather(parameters, tensor.unit)?, tensor.index as i32);
        // SAFETY: it holds `T`, no other rank sees the writes, and readers need the parameters.
        change(unsafe { &mut *draft.0.values(tensor) });
        let _turn = self.list().group.turn()?;
        // SAFETY: the list is locked, it is this thread's turn, and no weights are borrowed.
        let commit =
            |it| unsafe { sys::gw_sharding_commit_writes(it, 1, &draft.1, root, NO_STREAM) };
        self.handle.change(commit)
    }
}

/// A gathered tensor, by its index, that may have writes. It discards any that were not committed.
struct Draft<'a>(Gathered<'a>, i32);

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // SAFETY: the list is locked, and no weights are borrowed. With no root, no rank is needed.
        let discard = |it| unsafe { sys::gw_sharding_commit_writes(it, 1, &self.1, -1, NO_STREAM) };
        // Writes that cannot be discarded make the next step fail.
        let _ = self.0.sharding.handle.call(discard);
    }
}

impl Gathered<'_> {
    fn values<T: Element>(&self, tensor: ShardedTensor<T>) -> *mut [T] {
        assert!(tensor.unit == self.unit, "the tensor is from another unit");
        self.tensors[tensor.index - self.sharding.units[self.unit.index].start].values()
    }
}

impl<T: Element> Index<ShardedTensor<T>> for Gathered<'_> {
    type Output = [T];

    fn index(&self, tensor: ShardedTensor<T>) -> &[T] {
        // SAFETY: a tensor of this unit has that type, and the list is borrowed.
        unsafe { &*self.values(tensor) }
    }
}

impl Drop for Gathered<'_> {
    fn drop(&mut self) {
        let unit = self.unit.index as i32;
        // SAFETY: the list is locked. On the host, dropping a unit that exists cannot fail.
        self.sharding.handle.with(|it| unsafe { sys::gw_sharding_drop(it, unit, NO_STREAM) });
    }
}
