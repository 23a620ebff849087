//! Tensors that own their memory.
//!
//! A value of these types is Rust's only way to its memory, and the library touches that only
//! while the value is lent to a call, or has moved into whatever holds it for the library.

mod any;
mod dense;
mod sparse;

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;

pub use any::AnyTensor;
pub use dense::Tensor;
pub use sparse::SparseTensor;

use crate::buffer::Lend;
use crate::ffi::{Handle, filled, integer, integers};
use crate::{Buffer, DType, Element, Error, OwnedBuffer, Result, sys};

pub(crate) type TensorHandle = Handle<sys::gw_tensor>;

/// What the typed tensors share. Each is an [`AnyTensor`] whose type and layout have been checked.
macro_rules! typed_tensor {
    ($type:ident, sparse: $sparse:literal) => {
        impl<T: Element> $type<T> {
            /// The extent of each dimension; for a sparse tensor, of the whole table.
            pub fn shape(&self) -> &[usize] {
                self.0.shape()
            }

            /// A copy in memory of this process's own.
            pub fn try_clone(&self) -> Result<Self> {
                self.0.try_clone()?.try_into()
            }

            /// The C handle, which stays this value's.
            pub fn as_raw(&self) -> *mut sys::gw_tensor {
                self.0.as_raw()
            }
        }

        impl<T: Element> From<$type<T>> for AnyTensor {
            fn from(tensor: $type<T>) -> Self {
                tensor.0
            }
        }

        impl<T: Element> TryFrom<AnyTensor> for $type<T> {
            type Error = Error;

            fn try_from(tensor: AnyTensor) -> Result<Self> {
                tensor.require::<T>($sparse).map(|()| Self(tensor, PhantomData))
            }
        }

        impl<T: Element> Buffer for $type<T> {
            type Element = T;
        }

        impl<T: Element> OwnedBuffer for $type<T> {}

        impl<T: Element> Lend for $type<T> {
            fn readable(&self) -> Result<TensorHandle> {
                self.0.handle.retain()
            }

            fn reclaim(&mut self, outcome: &Result<()>) -> Result<()> {
                self.0.reclaim(outcome)
            }
        }
    };
}

typed_tensor!(Tensor, sparse: false);
typed_tensor!(SparseTensor, sparse: true);

/// Calls one of the functions that end in a type, a shape and the new tensor.
///
/// # Safety
/// On success `call` must write a reference that the caller owns.
unsafe fn create(
    dtype: DType,
    shape: &[usize],
    call: impl FnOnce(sys::gw_dtype, i32, *const i64, *mut *mut sys::gw_tensor) -> sys::gw_status,
) -> Result<TensorHandle> {
    let dimensions = integer(shape.len(), "the number of dimensions")?;
    let shape = integers(shape, "an extent")?;
    // SAFETY: the caller's promise.
    unsafe { Handle::new(|made| call(dtype as i32, dimensions, shape.as_ptr(), made)) }
}

fn zeros(dtype: DType, shape: &[usize]) -> Result<TensorHandle> {
    // SAFETY: `create` passes an array of that length.
    unsafe { create(dtype, shape, |t, n, shape, made| sys::gw_tensor_create(t, n, shape, made)) }
}

/// A sparse tensor with no rows.
pub(crate) fn table(dtype: DType, shape: &[usize]) -> Result<TensorHandle> {
    // SAFETY: `create` passes an array of that length.
    unsafe {
        create(dtype, shape, |t, n, shape, made| sys::gw_tensor_create_sparse(t, n, shape, made))
    }
}

pub(crate) fn require_length(length: usize, shape: &[usize]) -> Result<()> {
    let product = shape.iter().try_fold(1usize, |product, &extent| product.checked_mul(extent));
    if product == Some(length) {
        return Ok(());
    }
    Err(Error::argument(format!("{length} elements do not make the shape {shape:?}")))
}

/// Memory of Rust's, as the library sees it.
#[derive(Debug)]
pub(crate) struct Memory {
    data: *mut c_void,
    length: usize,
    dtype: DType,
    read_only: bool,
}

impl Memory {
    pub fn readable<T: Element>(values: &[T]) -> Self {
        let data = values.as_ptr().cast_mut().cast();
        Self { data, length: values.len(), dtype: T::DTYPE, read_only: true }
    }

    pub fn writable<T: Element>(values: &mut [T]) -> Self {
        let data = values.as_mut_ptr().cast();
        Self { data, length: values.len(), dtype: T::DTYPE, read_only: false }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// A dense tensor over it. Passing that to the library is sound while the memory is borrowed.
    pub fn wrap(&self, shape: &[usize]) -> Result<TensorHandle> {
        // SAFETY: there is no deleter.
        unsafe { self.wrap_with_deleter(shape, None, ptr::null_mut()) }
    }

    /// Like `wrap`, as rows of `width`. If it is not whole rows it stays flat, for the library to
    /// refuse, which in a collective call it does on all ranks.
    pub fn wrap_matrix(&self, width: usize) -> Result<TensorHandle> {
        match self.length % width {
            0 => self.wrap(&[self.length / width, width]),
            _ => self.wrap(&[self.length]),
        }
    }

    /// # Safety
    /// Calling `deleter` with `user` once, on any thread, must be sound.
    unsafe fn wrap_with_deleter(
        &self,
        shape: &[usize],
        deleter: sys::gw_deleter_fn,
        user: *mut c_void,
    ) -> Result<TensorHandle> {
        require_length(self.length, shape)?;
        // SAFETY: the memory has that shape, and wrapping does not touch it.
        unsafe {
            let options = sys::gw_wrap_options {
                read_only: self.read_only.into(),
                deleter,
                deleter_user: user,
                ..filled(|options, size| sys::gw_wrap_options_init(options, size))?
            };
            create(self.dtype, shape, |dtype, dimensions, shape, made| {
                sys::gw_tensor_wrap(
                    self.data,
                    dtype,
                    dimensions,
                    shape,
                    ptr::null(),
                    &options,
                    made,
                )
            })
        }
    }

    /// A sparse tensor over it, as the rows `indices` of a table. The same holds as for `wrap`.
    pub fn wrap_rows(&self, indices: &[i64], table_shape: &[usize]) -> Result<TensorHandle> {
        let tensor = table(self.dtype, table_shape)?;
        require_length(self.length, &[&[indices.len()], &table_shape[1..]].concat())?;
        let rows = indices.len() as i64;
        // SAFETY: the values are that many rows, and wrapping does not touch them.
        let status =
            unsafe { sys::gw_tensor_wrap_rows(tensor.raw(), rows, indices.as_ptr(), self.data) };
        crate::error::check(status).map(|()| tensor)
    }
}
