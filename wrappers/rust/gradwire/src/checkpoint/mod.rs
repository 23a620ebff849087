mod export;
mod reader;

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::Arc;

pub use export::ExportOptions;
pub use reader::{CheckpointReader, CheckpointReaderInfo, SavedTensor};

use crate::error::check;
use crate::ffi::{Handle, integer, string, text};
use crate::group::{Turn, turns};
use crate::list::Dependent;
use crate::request::{RequestOut, Work};
use crate::{Buffer, Error, Group, Optimizer, Parameters, Request, Result, sys};

/// What to save to a folder, or to load from one, whatever the number of ranks.
///
/// It borrows what is added until its last use, so describe it anew for each save or load. An
/// entry's key is its prefix and name. Ranks that add the same key hold copies of one thing, so give
/// each pipeline stage a prefix of its own.
#[derive(Debug)]
pub struct Checkpoint<'a> {
    handle: Dependent<sys::gw_checkpoint>,
    group: Group,
    /// Only calls that save or load touch what is borrowed, so dropping needs none of it.
    borrow: PhantomData<&'a mut ()>,
}

fn path(folder: impl AsRef<Path>) -> Result<CString> {
    text(folder.as_ref().as_os_str().as_bytes(), "folder")
}

/// The folder of the latest whole checkpoint that [`Checkpoint::save_numbered`] has made in
/// `parent`, which need not exist. It first waits for a save in the background. Collective.
pub fn latest_checkpoint(group: &Group, parent: impl AsRef<Path>) -> Result<Option<PathBuf>> {
    let (folder, mut number, _turn) = (path(&parent)?, -1, group.turn()?);
    // SAFETY: it is this thread's turn.
    check(unsafe { sys::gw_checkpoint_find_latest(group.as_raw(), folder.as_ptr(), &mut number) })?;
    Ok((number >= 0).then(|| parent.as_ref().join(format!("step-{number}"))))
}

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
        self.require_parameters_of(optimizer)?;
        let (prefix, optimizer) = (text(prefix, "prefix")?, optimizer.as_raw());
        // SAFETY: its list is locked, and both are borrowed for `'a`.
        self.add(|it| unsafe { sys::gw_checkpoint_add_optimizer(it, prefix.as_ptr(), optimizer) })
    }

    /// Like [`add_optimizer`](Self::add_optimizer), but parameter `i` of its list is saved and
    /// loaded under `names[i]`, or left out if that is `None`.
    pub fn add_optimizer_as(
        &mut self,
        optimizer: &'a mut Optimizer,
        prefix: &str,
        names: &[Option<&str>],
    ) -> Result<&mut Self> {
        self.require_parameters_of(optimizer)?;
        let (prefix, optimizer) = (text(prefix, "prefix")?, optimizer.as_raw());
        let count = integer(names.len(), "the number of names")?;
        let texts = names.iter().map(|name| name.map(|name| text(name, "a name")).transpose());
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let names =
            Vec::from_iter(texts.iter().map(|it| it.as_deref().map_or(ptr::null(), CStr::as_ptr)));
        // SAFETY: as for `add_optimizer`, and the library copies the names.
        self.add(|it| unsafe {
            sys::gw_checkpoint_add_optimizer_as(
                it,
                prefix.as_ptr(),
                optimizer,
                count,
                names.as_ptr(),
            )
        })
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
        let (folder, _turns) = (path(folder)?, self.turns()?);
        // SAFETY: the lists are locked, it is this thread's turn, and `'a` has not ended.
        self.handle.call(|it| unsafe { sys::gw_checkpoint_save(it, folder.as_ptr()) })
    }

    /// Starts [`save`](Self::save): it returns once this rank's part has been copied, and a thread
    /// writes the copy. The request borrows nothing, so training may go on. Collective.
    ///
    /// Dropping the request neither waits nor loses a failure. One that no wait has reported fails
    /// the context's next save, load or [`latest_checkpoint`], or else the process as it exits.
    pub fn start_save(&mut self, folder: impl AsRef<Path>) -> Result<Request> {
        let (folder, _turns) = (path(folder)?, self.turns()?);
        // SAFETY: as for `save`, and the work uses only the library's copy.
        let work = unsafe {
            Work::start(|out| {
                self.handle
                    .call(|it| sys::gw_checkpoint_save_in_background(it, folder.as_ptr(), out))
            })
        }?;
        Ok(Request::new(work, ()))
    }

    /// Saves to `parent/step-NUMBER`, and makes `parent` if need be. Once that is whole, those with
    /// lower numbers are removed until `keep` are left, counting this one. `None` keeps all.
    /// Collective.
    pub fn save_numbered(
        &mut self,
        parent: impl AsRef<Path>,
        number: u64,
        keep: Option<usize>,
    ) -> Result<()> {
        self.call_save_numbered(parent.as_ref(), number, keep, ptr::null_mut())
    }

    /// Starts [`Self::save_numbered`], as [`start_save`](Self::start_save) does.
    pub fn start_save_numbered(
        &mut self,
        parent: impl AsRef<Path>,
        number: u64,
        keep: Option<usize>,
    ) -> Result<Request> {
        let parent = parent.as_ref();
        // SAFETY: the work uses only the library's copy.
        let work =
            unsafe { Work::start(|out| self.call_save_numbered(parent, number, keep, out)) }?;
        Ok(Request::new(work, ()))
    }

    fn call_save_numbered(
        &mut self,
        parent: &Path,
        number: u64,
        keep: Option<usize>,
        out: RequestOut,
    ) -> Result<()> {
        if keep == Some(0) {
            return Err(Error::argument("keep is 0, but must be 1 or more, or None for all"));
        }
        let (number, keep) = (integer(number, "number")?, integer(keep.unwrap_or(0), "keep")?);
        let (parent, _turns) = (path(parent)?, self.turns()?);
        // SAFETY: the lists are locked, it is this thread's turn, and `'a` has not ended.
        self.handle.call(|it| unsafe {
            sys::gw_checkpoint_save_numbered(it, parent.as_ptr(), number, keep, out)
        })
    }

    /// Lets loads fill only the first rows of a tensor whose first dimension has grown. The others
    /// keep their weights, and get an optimizer's initial state.
    pub fn allow_new_rows(&mut self) -> Result<&mut Self> {
        // SAFETY: the handle is live.
        self.add(|it| unsafe { sys::gw_checkpoint_allow_new_rows(it) })
    }

    /// Loads what was added, and all values, whatever the ranks and floating types that saved them.
    /// A refused load changes nothing. Collective.
    pub fn load(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, _turns) = (path(folder)?, self.turns()?);
        // SAFETY: the lists are locked, it is this thread's turn, and `'a` has not ended.
        self.handle.change(|it| unsafe { sys::gw_checkpoint_load(it, folder.as_ptr()) })
    }

    /// [`load`](Self::load), from a checkpoint that is open. A reader serves any number of reads.
    /// Collective.
    pub fn read(&mut self, reader: &mut CheckpointReader) -> Result<()> {
        let _turns = self.turns()?;
        // SAFETY: the lists are locked, it is this thread's turn, and `'a` has not ended.
        self.handle.change(|it| unsafe { sys::gw_checkpoint_read(it, reader.as_raw()) })
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_checkpoint {
        self.handle.raw()
    }

    fn require_parameters_of(&self, optimizer: &Optimizer) -> Result<()> {
        if self.handle.lists().iter().any(|list| Arc::ptr_eq(list, optimizer.list())) {
            return Ok(());
        }
        Err(Error::state("add the optimizer's parameters to the checkpoint first"))
    }

    fn add(
        &mut self,
        call: impl FnOnce(*mut sys::gw_checkpoint) -> sys::gw_status,
    ) -> Result<&mut Self> {
        self.handle.call(call)?;
        Ok(self)
    }

    fn turns(&self) -> Result<Vec<Turn<'_>>> {
        turns(self.handle.lists().iter().map(|list| &list.group).chain([&self.group]))
    }
}
