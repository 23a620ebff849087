use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use crate::error::check;
use crate::ffi::{Handle, filled, integer, number, string, text, unknown};
use crate::{DType, Group, Result, sys};

/// A tensor of a saved checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SavedTensor {
    /// Its prefix and name.
    pub key: String,
    /// The element type.
    pub dtype: DType,
    /// That of the whole tensor, even if it was saved in slices.
    pub shape: Vec<usize>,
    /// Whether it is an optimizer's state array.
    pub is_state: bool,
}

/// A saved checkpoint, held open: later saves to its folder do not change what it gives.
///
/// Look at what it holds, then load from it with [`Checkpoint::read`](crate::Checkpoint::read).
#[derive(Debug)]
pub struct CheckpointReader(Handle<sys::gw_checkpoint_reader>);

impl CheckpointReader {
    /// Opens the checkpoint in a folder. Collective.
    pub fn new(group: &Group, folder: impl AsRef<Path>) -> Result<Self> {
        let folder = text(folder.as_ref().as_os_str().as_bytes(), "folder")?;
        let _turn = group.turn()?;
        // SAFETY: it is this thread's turn.
        unsafe {
            Handle::new(|it| sys::gw_checkpoint_reader_create(group.as_raw(), folder.as_ptr(), it))
        }
        .map(Self)
    }

    /// Every saved tensor.
    pub fn tensors(&self) -> Result<Vec<SavedTensor>> {
        // SAFETY: the handle is live.
        let count = number(|it| unsafe { sys::gw_checkpoint_reader_count(self.as_raw(), it) })?;
        (0..count).map(|index| self.describe(integer(index, "index")?)).collect()
    }

    /// A saved value.
    pub fn value(&self, key: &str) -> Result<Option<String>> {
        let (key, mut value) = (text(key, "key")?, ptr::null());
        // SAFETY: the value lives as long as the reader.
        unsafe {
            check(sys::gw_checkpoint_reader_get_value(self.as_raw(), key.as_ptr(), &mut value))?;
            Ok((!value.is_null()).then(|| string(value)))
        }
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_checkpoint_reader {
        self.0.raw()
    }

    fn describe(&self, index: i32) -> Result<SavedTensor> {
        // SAFETY: the struct is the header's. Its key and shape live as long as the reader.
        unsafe {
            let saved =
                filled(|it, _| sys::gw_checkpoint_reader_describe(self.as_raw(), index, it))?;
            Ok(SavedTensor {
                key: string(saved.key),
                dtype: DType::from_code(saved.dtype)
                    .ok_or_else(|| unknown("dtype", saved.dtype))?,
                shape: (0..saved.dimensions as usize)
                    .map(|i| *saved.shape.add(i) as usize)
                    .collect(),
                is_state: saved.is_state != 0,
            })
        }
    }
}
