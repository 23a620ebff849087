//! Lending the buckets' memory while nothing else uses it.

use crate::ffi::Handle;
use crate::{AnyTensor, Element, Error, Key, Parameters, Reducer, Result, sys};

impl Reducer {
    /// A dense parameter's place in its bucket. A gradient computed here is never copied: pass
    /// [`Gradient::in_buffer`] for it. From then until the window has finished it is refused.
    ///
    /// It borrows the parameters because a step reads it. The weights can be read meanwhile.
    ///
    /// [`Gradient::in_buffer`]: crate::Gradient::in_buffer
    pub fn buffer<'a, T: Element>(
        &'a mut self,
        parameters: &'a Parameters,
        key: Key<T>,
    ) -> Result<&'a mut [T]> {
        self.buffers(parameters, [key]).map(|[buffer]| buffer)
    }

    /// Several of [`Self::buffer`] at once.
    pub fn buffers<'a, T: Element, const N: usize>(
        &'a mut self,
        parameters: &'a Parameters,
        keys: [Key<T>; N],
    ) -> Result<[&'a mut [T]; N]> {
        self.list().require_same(&parameters.list)?;
        let mut buffers = [const { None }; N];
        for (position, key) in keys.into_iter().enumerate() {
            let index = self.index(key.into())?;
            if keys[..position].iter().any(|earlier| earlier.index() == index) {
                return Err(
                    Error::argument("it is named twice").about_parameter(&self.entries[index].name)
                );
            }
            buffers[position] = Some(self.idle_buffer(index)?.values());
        }
        // SAFETY: they hold `T`, differ and are not in flight. Whatever else uses them needs one of
        // the two values that are borrowed for `'a` to be borrowed mutably.
        Ok(buffers.map(|buffer| unsafe { &mut *buffer.expect("the loop set each") }))
    }

    fn idle_buffer(&mut self, index: usize) -> Result<&AnyTensor> {
        let entry = &mut self.entries[index];
        if entry.in_flight {
            let error = Error::state("its buffer is in flight until the window has finished");
            return Err(error.about_parameter(&entry.name));
        }
        let buffer = match entry.buffer.take() {
            Some(buffer) => buffer,
            // SAFETY: the list is locked.
            None => AnyTensor::describe(self.handle.with(|reducer| unsafe {
                Handle::new(|buffer| sys::gw_reducer_buffer(reducer, index as i32, buffer))
            })?)?,
        };
        Ok(entry.buffer.insert(buffer))
    }
}
