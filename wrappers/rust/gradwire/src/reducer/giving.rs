//! Taking a window's gradients.

use std::ptr;

use crate::ffi::{Handle, NO_STREAM, integer};
use crate::tensor::{TensorHandle, table};
use crate::{Gradient, Reducer, Result, sys};

type Give = unsafe extern "C" fn(
    *mut sys::gw_reducer,
    i32,
    *const i32,
    *const *mut sys::gw_tensor,
    sys::gw_stream,
) -> sys::gw_status;

impl Reducer {
    /// Adds gradients to the window's sums, and sends nothing.
    pub fn accumulate<'a>(
        &mut self,
        gradients: impl IntoIterator<Item = Gradient<'a>>,
    ) -> Result<()> {
        self.add(&gradients.into_iter().collect::<Vec<_>>()).map(drop)
    }

    /// Adds the window's last gradients of some parameters, in any order, and starts each bucket
    /// that is now complete. Their memory is only read, and is free again at once.
    pub fn submit<'a>(&mut self, gradients: impl IntoIterator<Item = Gradient<'a>>) -> Result<()> {
        // The library keeps what is submitted, so borrowed memory is accumulated instead. Then come
        // the buffers, and empty tables to take the sparse averages.
        let gradients: Vec<_> = gradients.into_iter().collect();
        let results = gradients.iter().map(|gradient| {
            let entry = &self.entries[self.index(gradient.key)?];
            let result = gradient.is_sparse().then(|| table(entry.dtype, &entry.shape));
            result.transpose().map_err(|error| error.about_parameter(&entry.name))
        });
        let results = results.collect::<Result<Vec<_>>>()?;
        let indices = self.add(&gradients)?;
        indices.iter().for_each(|&index| self.entries[index as usize].in_flight = true);
        // SAFETY: nothing else has the tables, and the buffers are now out of reach.
        unsafe { self.give(sys::gw_reducer_submit, &indices, &results) }
    }

    fn add(&mut self, gradients: &[Gradient]) -> Result<Vec<i32>> {
        let (mut indices, mut tensors) = (Vec::new(), Vec::new());
        for gradient in gradients {
            let index = self.index(gradient.key)?;
            let entry = &self.entries[index];
            tensors
                .push(gradient.wrap(&entry.shape).map_err(|it| it.about_parameter(&entry.name))?);
            indices.push(index as i32);
        }
        // SAFETY: accumulating is done with the memory when it returns.
        unsafe { self.give(sys::gw_reducer_accumulate, &indices, &tensors) }?;
        Ok(indices)
    }

    /// # Safety
    /// The tensors' memory, one for each index, must be the library's for as long as `call` says.
    unsafe fn give(
        &mut self,
        call: Give,
        indices: &[i32],
        tensors: &[Option<TensorHandle>],
    ) -> Result<()> {
        self.require_waited()?;
        let count = integer(indices.len(), "the number of gradients")?;
        let raw =
            |tensor: &Option<TensorHandle>| tensor.as_ref().map_or(ptr::null_mut(), Handle::raw);
        let tensors: Vec<_> = tensors.iter().map(raw).collect();
        // SAFETY: the caller's promise, and the list is locked.
        let give = |it| unsafe { call(it, count, indices.as_ptr(), tensors.as_ptr(), NO_STREAM) };
        self.handle.call(give)
    }
}
