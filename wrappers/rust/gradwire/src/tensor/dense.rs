use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::{AnyTensor, Memory, create, zeros};
use crate::error::check;
use crate::ffi::NO_STREAM;
use crate::{Context, Element, Result, sys};

/// A dense row-major array. It derefs to the slice of its elements.
#[repr(transparent)]
pub struct Tensor<T: Element>(pub(crate) AnyTensor, pub(super) PhantomData<T>);

unsafe extern "C" fn drop_vec<T>(user: *mut c_void) {
    // SAFETY: `from_vec` made this box, and each wrap's deleter runs once.
    drop(unsafe { Box::from_raw(user.cast::<Vec<T>>()) });
}

impl<T: Element> Tensor<T> {
    /// Allocates zeros.
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        AnyTensor::describe(zeros(T::DTYPE, shape)?)?.try_into()
    }

    /// Allocates zeros that the ranks of this host can map. They reduce such tensors, and a
    /// sharded optimizer all-gathers such weights, with no copy.
    pub fn shared(context: &Context, shape: &[usize]) -> Result<Self> {
        // SAFETY: the call is thread safe, and `create` passes an array of that length.
        let handle = unsafe {
            create(T::DTYPE, shape, |dtype, dimensions, shape, made| {
                sys::gw_tensor_create_shared(context.as_raw(), dtype, dimensions, shape, made)
            })
        }?;
        let mut tensor = AnyTensor::describe(handle)?;
        tensor.shared = true;
        tensor.try_into()
    }

    /// Takes over a vector, with no copy. It is freed once the library is done with it too.
    pub fn from_vec(values: Vec<T>, shape: &[usize]) -> Result<Self> {
        let owner = Box::into_raw(Box::new(values));
        // SAFETY: the deleter frees the box, and a refused wrap does not run it.
        let handle = unsafe {
            Memory::writable(&mut *owner)
                .wrap_with_deleter(shape, Some(drop_vec::<T>), owner.cast())
                .inspect_err(|_| drop_vec::<T>(owner.cast()))
        }?;
        AnyTensor::describe(handle)?.try_into()
    }

    /// Adds `term` to this 16-bit sum, and keeps in `master` what rounding loses. Where `master`
    /// does not round to the sum, as when it starts as zeros, the sum replaces it first.
    pub fn accumulate(&mut self, term: &[T], master: &mut [f32], context: &Context) -> Result<()> {
        let term = Memory::readable(term).wrap(self.shape())?;
        let master = Memory::writable(master).wrap(self.shape())?;
        // SAFETY: the call ends within the borrows, and any thread may use the context's threads.
        check(unsafe {
            let (context, sum) = (context.as_raw(), self.as_raw());
            sys::gw_tensor_accumulate(context, term.raw(), sum, master.raw(), NO_STREAM)
        })
    }
}

impl<T: Element> Deref for Tensor<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it holds `T`, and nothing writes to it while it is borrowed.
        unsafe { &*self.0.values() }
    }
}

impl<T: Element> DerefMut for Tensor<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: it holds `T`, and nothing else uses it while it is borrowed.
        unsafe { &mut *self.0.values() }
    }
}

impl<T: Element> fmt::Debug for Tensor<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Tensor");
        fields.field("shape", &self.shape()).field("values", &&self[..]).finish()
    }
}
