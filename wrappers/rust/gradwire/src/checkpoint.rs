use std::ffi::c_char;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use crate::error::check;
use crate::ffi::{Handle, string, text};
use crate::group::turns;
use crate::list::Dependent;
use crate::{Buffer, Error, Group, Optimizer, Parameters, Result, sys};

/// What to save to a folder, or to load from one, whatever the number of ranks.
///
/// It borrows what is added until its last use, so describe it anew for each save or load. An
/// entry's key is its prefix and name. Ranks that add the same key hold copies of one thing, so give
/// each pipeline stage a prefix of its own.
#[derive(Debug)]
pub struct Checkpoint<'a> {
    handle: Dependent<sys::gw_checkpoint>,
    group: Group,
    /// Only `save` and `load` touch what is borrowed, so dropping needs none of it.
    borrow: PhantomData<&'a mut ()>,
}

type Visit = unsafe extern "C" fn(*mut sys::gw_checkpoint, *const c_char) -> sys::gw_status;

impl<'a> Checkpoint<'a> {
    /// An empty description. `group` is every rank that holds a part of the model.
    pub fn new(group: &Group) -> Result<Self> {
        let _turn = group.turn()?;
        // SAFETY: it is this thread's turn.
        let handle = unsafe { Handle::new(|it| sys::gw_checkpoint_create(group.as_raw(), it)) }?;
        Ok(Self { handle: Dependent::new(handle, None), group: group.clone(), borrow: PhantomData })
    }

    /// Adds the weights of a list. `prefix` may be empty.
    pub fn add_parameters(
        &mut self,
        parameters: &'a mut Parameters,
        prefix: &str,
    ) -> Result<&mut Self> {
        parameters.require_attached()?;
        let (prefix, list) = (text(prefix, "prefix")?, parameters.as_raw());
        self.handle.depend_on(&parameters.list);
        // SAFETY: the list is locked, and its weights are borrowed for `'a`.
        self.add(|it| unsafe { sys::gw_checkpoint_add_parameters(it, prefix.as_ptr(), list) })
    }

    /// Adds an optimizer's masters, moments, step counts, hyperparameters and loss scale. Its
    /// parameters must have been added, since it may read their weights. Python's default prefix is
    /// "optimizer.".
    pub fn add_optimizer(
        &mut self,
        optimizer: &'a mut Optimizer,
        prefix: &str,
    ) -> Result<&mut Self> {
        if !self.handle.lists().iter().any(|list| Arc::ptr_eq(list, optimizer.list())) {
            return Err(Error::state("add the optimizer's parameters to the checkpoint first"));
        }
        let (prefix, optimizer) = (text(prefix, "prefix")?, optimizer.as_raw());
        // SAFETY: its list is locked, and both are borrowed for `'a`.
        self.add(|it| unsafe { sys::gw_checkpoint_add_optimizer(it, prefix.as_ptr(), optimizer) })
    }

    /// Adds a dense tensor or a slice, such as a batch norm's running mean.
    pub fn add_tensor<B: Buffer + ?Sized>(
        &mut self,
        key: &str,
        buffer: &'a mut B,
    ) -> Result<&mut Self> {
        let (key, tensor) = (text(key, "key")?, buffer.writable()?);
        // SAFETY: the memory is borrowed for `'a`.
        self.add(|it| unsafe { sys::gw_checkpoint_add_tensor(it, key.as_ptr(), tensor.raw()) })
    }

    /// Sets a value of the caller's own, such as the position in the data.
    pub fn set_value(&mut self, key: &str, value: &str) -> Result<&mut Self> {
        let (key, value) = (text(key, "key")?, text(value, "value")?);
        // SAFETY: the library copies both.
        self.add(|it| unsafe { sys::gw_checkpoint_set_value(it, key.as_ptr(), value.as_ptr()) })
    }

    /// A value that was set or loaded.
    pub fn value(&self, key: &str) -> Result<Option<String>> {
        let (key, mut value) = (text(key, "key")?, ptr::null());
        // SAFETY: the value is copied before the next set or load.
        self.handle.with(|it| unsafe {
            check(sys::gw_checkpoint_get_value(it, key.as_ptr(), &mut value))?;
            Ok((!value.is_null()).then(|| string(value)))
        })
    }

    /// Saves to a folder that all ranks can reach. A checkpoint that is there stays whole until the
    /// new one is complete. Collective.
    pub fn save(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        self.visit(sys::gw_checkpoint_save, folder.as_ref())
    }

    /// Loads what was added, and all values. A refused load changes nothing. Collective.
    pub fn load(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        self.visit(sys::gw_checkpoint_load, folder.as_ref())
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_checkpoint {
        self.handle.raw()
    }

    fn add(
        &mut self,
        call: impl FnOnce(*mut sys::gw_checkpoint) -> sys::gw_status,
    ) -> Result<&mut Self> {
        self.handle.call(call)?;
        Ok(self)
    }

    fn visit(&mut self, call: Visit, folder: &Path) -> Result<()> {
        let folder = text(folder.as_os_str().as_bytes(), "folder")?;
        let _turns =
            turns(self.handle.lists().iter().map(|list| &list.group).chain([&self.group]))?;
        // SAFETY: the lists are locked, it is this thread's turn, and `'a` has not ended.
        self.handle.call(|it| unsafe { call(it, folder.as_ptr()) })
    }
}
