//! The gradients that a list holds.

use std::{mem, ptr};

use crate::error::check;
use crate::ffi::{Handle, NO_STREAM};
use crate::group::turns;
use crate::{AnyKey, AnyTensor, Group, Parameters, Result, sys};

impl Parameters {
    /// Sets what optimizers read for a parameter with no reducer, until it is set again or taken.
    pub fn set_gradient(
        &mut self,
        key: impl Into<AnyKey>,
        gradient: impl Into<AnyTensor>,
    ) -> Result<()> {
        self.replace_gradient(key.into(), Some(gradient.into())).map(drop)
    }

    /// Leaves a parameter with no gradient, and gives back the one that was set, to be used again.
    pub fn take_gradient(&mut self, key: impl Into<AnyKey>) -> Result<Option<AnyTensor>> {
        let mut taken = self.replace_gradient(key.into(), None)?;
        // A sum over tied parameters may have given it new rows.
        taken.iter_mut().try_for_each(|gradient| gradient.reclaim(&Ok(())))?;
        Ok(taken)
    }

    fn replace_gradient(
        &mut self,
        key: AnyKey,
        new: Option<AnyTensor>,
    ) -> Result<Option<AnyTensor>> {
        let (index, list) = (self.list.index(key)?, self.list.lock());
        let raw = new.as_ref().map_or(ptr::null_mut(), AnyTensor::as_raw);
        // SAFETY: the list is locked. It lets go of the old gradient, and the new one moves into it.
        check(unsafe { sys::gw_parameters_set_gradients(list.raw(), 1, &(index as i32), &raw) })?;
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
