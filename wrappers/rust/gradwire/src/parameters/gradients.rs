//! The gradients that a list holds.

use std::{mem, ptr};

use crate::error::check;
use crate::ffi::{Handle, NO_STREAM, c_enum};
use crate::group::turns;
use crate::{AnyKey, AnyTensor, Group, Parameters, Result, sys};

c_enum! {
    /// What a gradient holds, as ranks share it.
    pub enum Placement {
        /// The whole gradient, which is the same on every rank.
        Replicated = GW_REPLICATED,
        /// This rank's term alone, not yet averaged: a step refuses it.
        Partial = GW_PARTIAL,
    }
}

impl Parameters {
    /// Sets what optimizers read for a parameter with no reducer, until it is set again or taken.
    /// It counts as [`Placement::Replicated`].
    pub fn set_gradient(
        &mut self,
        key: impl Into<AnyKey>,
        gradient: impl Into<AnyTensor>,
    ) -> Result<()> {
        self.replace_gradient(self.list.index(key)?, Some(gradient.into()), None).map(drop)
    }

    /// Like [`Self::set_gradient`], with a placement, and also between a reducer's windows.
    pub fn place_gradient(
        &mut self,
        key: impl Into<AnyKey>,
        gradient: impl Into<AnyTensor>,
        placement: Placement,
    ) -> Result<()> {
        let index = self.list.index(key)?;
        self.replace_gradient(index, Some(gradient.into()), Some(placement)).map(drop)
    }

    /// Leaves a parameter with no gradient, and gives back the one that was set or placed, to be
    /// used again.
    pub fn take_gradient(&mut self, key: impl Into<AnyKey>) -> Result<Option<AnyTensor>> {
        let index = self.list.index(key)?;
        let placement = self.items[index].placed.then_some(Placement::Replicated);
        let mut taken = self.replace_gradient(index, None, placement)?;
        // A sum over tied parameters may have given it new rows.
        taken.iter_mut().try_for_each(|gradient| gradient.reclaim(&Ok(())))?;
        Ok(taken)
    }

    fn replace_gradient(
        &mut self,
        index: usize,
        new: Option<AnyTensor>,
        placement: Option<Placement>,
    ) -> Result<Option<AnyTensor>> {
        let (at, list) = (index as i32, self.list.lock());
        let raw = new.as_ref().map_or(ptr::null_mut(), AnyTensor::as_raw);
        // SAFETY: the list is locked. It lets go of the old gradient, and the new one moves into it.
        check(unsafe {
            match placement.map(|it| it as i32) {
                Some(how) => {
                    sys::gw_parameters_place_gradients(list.raw(), 1, &at, &raw, ptr::null(), how)
                }
                None => sys::gw_parameters_set_gradients(list.raw(), 1, &at, &raw),
            }
        })?;
        self.items[index].placed = placement.is_some();
        Ok(mem::replace(&mut self.items[index].gradient, new))
    }

    /// A copy of a parameter's gradient, as optimizers will see it.
    ///
    /// It takes `&mut self` so that no [buffer](crate::Reducer::buffer) is being written meanwhile.
    pub fn gradient(&mut self, key: impl Into<AnyKey>) -> Result<Option<AnyTensor>> {
        let (index, list) = (self.list.index(key)? as i32, self.list.lock());
        // SAFETY: the list stays locked until the copy is made, so no window opens.
        unsafe { Handle::optional(|found| sys::gw_parameters_gradient(list.raw(), index, found)) }?
            .map(|found| AnyTensor::describe(found)?.try_clone())
            .transpose()
    }

    /// Says that each rank of `holders`, one in each of several stages, has a copy of this parameter.
    pub fn tie(&mut self, key: impl Into<AnyKey>, holders: &Group) -> Result<()> {
        let index = self.list.index(key)? as i32;
        let (list, _turn) = (self.list.lock(), holders.turn()?);
        // SAFETY: the list is locked, and it is this thread's turn.
        check(unsafe { sys::gw_parameters_tie(list.raw(), index, holders.as_raw()) })?;
        self.holders.push(holders.clone());
        Ok(())
    }

    /// Sums each tied gradient over its holders. Once a step, after any reducer. Collective.
    pub fn sum_tied(&mut self) -> Result<()> {
        let (list, _turns) = (self.list.lock(), turns(&self.holders)?);
        // SAFETY: the list is locked, it is this thread's turn, and no gradient is borrowed.
        check(unsafe { sys::gw_parameters_sum_tied(list.raw(), NO_STREAM) })
    }
}
