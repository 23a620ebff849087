//! Checksums, by which ranks see that their copies are still equal.

use std::ptr;

use crate::error::check;
use crate::ffi::NO_STREAM;
use crate::{Parameters, Result, sys};

impl Parameters {
    /// A checksum of each parameter's weights, for ranks to compare; 0 for a local one.
    ///
    /// If `sample` is 0, everything is read. Otherwise it chooses about 1 part in 512 of a large
    /// model, and any 512 samples in a row cover all of it.
    pub fn checksums(&self, sample: u64) -> Result<Vec<u64>> {
        // SAFETY: no gradient is read.
        unsafe { self.read_checksums(sample, ptr::null_mut()) }
    }

    /// The same of each gradient; 0 also for one that is absent or sharded.
    ///
    /// It takes `&mut self` so that no [buffer](crate::Reducer::buffer) is being written meanwhile.
    pub fn gradient_checksums(&mut self, sample: u64) -> Result<Vec<u64>> {
        let mut gradients = vec![0; self.len()];
        // SAFETY: the array has that length, and no buffer is borrowed.
        unsafe { self.read_checksums(sample, gradients.as_mut_ptr()) }?;
        Ok(gradients)
    }

    /// # Safety
    /// Unless `gradients` is null, it has room for each parameter, and nothing writes a gradient.
    unsafe fn read_checksums(&self, sample: u64, gradients: *mut u64) -> Result<Vec<u64>> {
        self.require_attached()?;
        let (mut weights, count, list) = (vec![0; self.len()], self.len() as i32, self.list.lock());
        // SAFETY: the caller's promise. The list is locked, and weights are only read.
        check(unsafe {
            let (all, sums) = (ptr::null(), weights.as_mut_ptr());
            sys::gw_parameters_checksums(list.raw(), count, all, sample, NO_STREAM, sums, gradients)
        })?;
        Ok(weights)
    }
}
