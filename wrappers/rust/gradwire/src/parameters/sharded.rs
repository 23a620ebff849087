//! Parameters whose weights are in a sharding.

use std::ptr;

use crate::error::check;
use crate::ffi::text;
use crate::{Element, Key, Parameters, Result, ShardedTensor, Sharding, Tensor, sys};

impl Parameters {
    /// Adds a tensor of a committed sharding that was made from this list. Only a sharded optimizer
    /// can step it. Its weights are read through [`Sharding::gather`], and the list's own are empty.
    pub fn add_sharded<T: Element>(
        &mut self,
        name: &str,
        sharding: &Sharding,
        tensor: ShardedTensor<T>,
    ) -> Result<Key<T>> {
        self.add_sharded_with(name, sharding, tensor, sys::GW_DENSE)
    }

    /// Like [`Self::add_sharded`], for a tensor whose gradients are some of its rows. They go to a
    /// reducer, and all ranks must map a single copy. [`Sharding::add_table`] has no such limit.
    pub fn add_sharded_sparse<T: Element>(
        &mut self,
        name: &str,
        sharding: &Sharding,
        tensor: ShardedTensor<T>,
    ) -> Result<Key<T>> {
        self.add_sharded_with(name, sharding, tensor, sys::GW_SPARSE)
    }

    fn add_sharded_with<T: Element>(
        &mut self,
        name: &str,
        sharding: &Sharding,
        tensor: ShardedTensor<T>,
        layout: sys::gw_layout,
    ) -> Result<Key<T>> {
        sharding.list().require_same(&self.list)?;
        let (shape, empty) = (sharding.shape(tensor)?.into(), Tensor::<T>::zeros(&[0])?);
        let (key, source, at) = (text(name, "name")?, sharding.as_raw(), tensor.index as i32);
        // SAFETY: the list is locked, which covers its sharding.
        check(unsafe {
            let (list, index) = (self.list.lock(), ptr::null_mut());
            sys::gw_parameters_add_sharded(list.raw(), key.as_ptr(), source, at, layout, index)
        })?;
        Ok(self.push(name, empty, Some(shape)))
    }
}
