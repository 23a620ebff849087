use std::fmt;
use std::marker::PhantomData;

use super::{AnyTensor, Tensor, table};
use crate::{Element, Result};

/// Some rows of a table. Rows may repeat and come in any order.
#[repr(transparent)]
pub struct SparseTensor<T: Element>(pub(crate) AnyTensor, pub(super) PhantomData<T>);

impl<T: Element> SparseTensor<T> {
    /// No rows of a table of this shape.
    pub fn empty(shape: &[usize]) -> Result<Self> {
        AnyTensor::describe(table(T::DTYPE, shape)?)?.try_into()
    }

    /// Takes over rows, with no copy. The first dimension of `values` has a row for each index.
    pub fn from_rows(indices: Vec<i64>, values: Tensor<T>, table_rows: usize) -> Result<Self> {
        let shape = [&[table_rows], values.shape().get(1..).unwrap_or_default()].concat();
        let rows = indices.len();
        let indices = Tensor::from_vec(indices, &[rows])?;
        AnyTensor::from_rows(indices.into(), values.into(), &shape)?.try_into()
    }

    /// The index of each stored row.
    pub fn indices(&self) -> &[i64] {
        self.0.indices()
    }

    /// The stored rows, end to end.
    pub fn values(&self) -> &[T] {
        // SAFETY: it holds `T`, and gets new rows only through `&mut self`.
        unsafe { &*self.0.values() }
    }
}

impl<T: Element> fmt::Debug for SparseTensor<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("SparseTensor")
            .field("shape", &self.shape())
            .field("indices", &self.indices())
            .field("values", &self.values())
            .finish()
    }
}
