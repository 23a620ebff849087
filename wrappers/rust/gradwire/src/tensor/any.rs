use std::ptr::{self, NonNull};
use std::{fmt, slice};

use super::{SparseTensor, Tensor, TensorHandle, table, zeros};
use crate::error::check;
use crate::ffi::{Handle, NO_STREAM, filled, unknown};
use crate::{DType, Element, Error, ErrorKind, Result, sys};

/// A tensor whose element type and layout are known only at run time, as in a received message.
pub struct AnyTensor {
    pub(crate) handle: TensorHandle,
    pub(super) info: sys::gw_tensor_info,
    /// Whether other ranks may have mapped its memory.
    pub(crate) shared: bool,
    dtype: DType,
    shape: Vec<usize>,
}

// SAFETY: the pointers in `info` lead to memory that this value owns.
unsafe impl Send for AnyTensor {}
// SAFETY: through `&self`, the tensor and its memory are only read.
unsafe impl Sync for AnyTensor {}

/// The library gives null for an array with no elements.
fn elements<T>(data: *const T, length: usize) -> *mut [T] {
    let data = if length == 0 { NonNull::dangling().as_ptr() } else { data.cast_mut() };
    ptr::slice_from_raw_parts_mut(data, length)
}

impl AnyTensor {
    /// Whoever gets the result must uphold this module's rule.
    pub(crate) fn describe(handle: TensorHandle) -> Result<Self> {
        // SAFETY: the handle is live, and the struct is the header's.
        let info = unsafe { filled(|info, _| sys::gw_tensor_describe(handle.raw(), info)) }?;
        let dtype = DType::from_code(info.dtype).ok_or_else(|| unknown("dtype", info.dtype))?;
        // SAFETY: the shape has that length, and lives as long as the tensor.
        let shape = unsafe { &*elements(info.shape, info.dimensions as usize) };
        let shape = shape.iter().map(|&extent| extent as usize).collect();
        Ok(Self { handle, info, shared: false, dtype, shape })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape; of a sparse tensor, that of the whole table.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether it holds only some rows of a table.
    pub fn is_sparse(&self) -> bool {
        self.info.layout == sys::GW_SPARSE
    }

    /// The tensor, if it is dense and holds `T`.
    pub fn dense<T: Element>(&self) -> Result<&Tensor<T>> {
        self.require::<T>(false)?;
        // SAFETY: `Tensor` is a transparent wrapper, and this is what it wraps.
        Ok(unsafe { &*ptr::from_ref(self).cast() })
    }

    /// The tensor, if it is sparse and holds `T`.
    pub fn sparse<T: Element>(&self) -> Result<&SparseTensor<T>> {
        self.require::<T>(true)?;
        // SAFETY: `SparseTensor` is a transparent wrapper, and this is what it wraps.
        Ok(unsafe { &*ptr::from_ref(self).cast() })
    }

    /// A copy in host memory of this process's own.
    pub fn try_clone(&self) -> Result<Self> {
        if !self.is_sparse() {
            let copy = zeros(self.dtype, &self.shape)?;
            // SAFETY: the source is only read, and nothing else has the copy.
            check(unsafe { sys::gw_tensor_copy(self.handle.raw(), copy.raw(), NO_STREAM) })?;
            return Self::describe(copy);
        }
        let (mut indices, mut values) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: on success both are references of ours, whose memory is only read.
        let [indices, values] = unsafe {
            check(sys::gw_tensor_get_rows(self.handle.raw(), &mut indices, &mut values))?;
            [Handle::adopt(indices), Handle::adopt(values)]
        };
        let copy = |view| Self::describe(view)?.try_clone();
        Self::from_rows(copy(indices)?, copy(values)?, &self.shape)
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_tensor {
        self.handle.raw()
    }

    pub(super) fn from_rows(indices: Self, values: Self, shape: &[usize]) -> Result<Self> {
        let made = table(values.dtype, shape)?;
        // SAFETY: the new tensor keeps the memory of both alive, and takes their place.
        check(unsafe { sys::gw_tensor_set_rows(made.raw(), indices.as_raw(), values.as_raw()) })?;
        Self::describe(made)
    }

    pub(crate) fn require<T: Element>(&self, sparse: bool) -> Result<()> {
        if self.dtype != T::DTYPE || self.is_sparse() != sparse {
            let wanted = layout_name(sparse);
            return Err(Error::argument(format!("it is {self:?}, not {wanted} {:?}", T::DTYPE)));
        }
        if self.info.device != sys::GW_DEVICE_CPU {
            let message = format!("{self:?} is on a device: `try_clone` copies it to the host");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    /// The stored elements, once `require` has passed for `T`.
    pub(crate) fn values<T: Element>(&self) -> *mut [T] {
        let length = match self.is_sparse() {
            true => self.info.rows as usize * self.shape[1..].iter().product::<usize>(),
            false => self.info.elements as usize,
        };
        elements(self.info.data.cast(), length)
    }

    /// The rows' indices, once `require` has passed for a sparse tensor.
    pub(super) fn indices(&self) -> &[i64] {
        match self.info.rows as usize {
            0 => &[],
            // SAFETY: there is an index for each row, and they change only through `&mut self`.
            rows => unsafe { slice::from_raw_parts(self.info.indices, rows) },
        }
    }

    /// Catches up with work that was allowed to write to the tensor, and has ended.
    pub(crate) fn reclaim<T>(&mut self, outcome: &Result<T>) -> Result<()> {
        let contested = self.shared && outcome.as_ref().is_err_and(Error::interrupted_work);
        if !contested && !self.is_sparse() {
            return Ok(());
        }
        // The old memory is out of reach even if what follows fails.
        (self.info.rows, self.info.elements) = (0, 0);
        *self = if contested { self.try_clone() } else { Self::describe(self.handle.retain()?) }?;
        Ok(())
    }
}

fn layout_name(sparse: bool) -> &'static str {
    if sparse { "sparse" } else { "dense" }
}

impl fmt::Debug for AnyTensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:?} {:?}", layout_name(self.is_sparse()), self.dtype, self.shape)
    }
}
