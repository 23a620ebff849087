use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::Path;
use std::ptr;

use super::path;
use crate::error::check;
use crate::ffi::{Handle, filled, integer, number, string, text, unknown};
use crate::{DType, ExportOptions, Group, Result, sys};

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

/// What a saved checkpoint has, beside its tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointReaderInfo {
    /// The version of its format, or 0 for plain safetensors files.
    pub version: u64,
    /// How many files hold data.
    pub files: usize,
    /// The bytes in those.
    pub bytes: u64,
    /// How many values it has.
    pub values: usize,
}

/// A saved checkpoint, held open: later saves to its folder do not change what it gives.
///
/// Look at what it holds, then load from it with [`Checkpoint::read`](crate::Checkpoint::read).
#[derive(Debug)]
pub struct CheckpointReader(Handle<sys::gw_checkpoint_reader>);

impl CheckpointReader {
    /// Opens the checkpoint in a folder. As for a load, that may also be a plain safetensors file,
    /// an index of several, or the folder that has one of those. Collective.
    pub fn new(group: &Group, folder: impl AsRef<Path>) -> Result<Self> {
        let folder = path(folder)?;
        let _turn = group.turn()?;
        // SAFETY: it is this thread's turn.
        unsafe {
            Handle::new(|it| sys::gw_checkpoint_reader_create(group.as_raw(), folder.as_ptr(), it))
        }
        .map(Self)
    }

    /// Its format and size.
    pub fn info(&self) -> Result<CheckpointReaderInfo> {
        // SAFETY: the handle is live, and the struct is the header's.
        let info =
            unsafe { filled(|it, _| sys::gw_checkpoint_reader_describe(self.as_raw(), it)) }?;
        Ok(CheckpointReaderInfo {
            version: info.version as u64,
            files: info.files as usize,
            bytes: info.bytes as u64,
            values: info.values as usize,
        })
    }

    /// Every saved tensor.
    pub fn tensors(&self) -> Result<Vec<SavedTensor>> {
        // SAFETY: the handle is live.
        let count = number(|it| unsafe { sys::gw_checkpoint_reader_count(self.as_raw(), it) })?;
        (0..count).map(|index| self.describe(integer(index, "index")?)).collect()
    }

    /// A saved value.
    pub fn value(&self, key: &str) -> Result<Option<String>> {
        self.value_of(&text(key, "key")?)
    }

    /// Every saved value, by key.
    pub fn values(&self) -> Result<BTreeMap<String, String>> {
        (0..self.info()?.values).map(|index| self.entry(integer(index, "index")?)).collect()
    }

    /// Reads all of the checkpoint, on this rank alone, and fails if any of it is damaged.
    pub fn verify(&mut self) -> Result<()> {
        // SAFETY: the handle is live, and no other thread has it.
        check(unsafe { sys::gw_checkpoint_reader_verify(self.as_raw()) })
    }

    /// Writes the whole weights, without optimizer state, as plain safetensors files with Hugging
    /// Face's names. It runs on this rank alone, in memory that does not grow with the tensors.
    pub fn export(&mut self, folder: impl AsRef<Path>, options: ExportOptions) -> Result<()> {
        let folder = path(folder)?;
        // SAFETY: the handle is live, and no other thread has it.
        check(unsafe {
            sys::gw_checkpoint_reader_export(self.as_raw(), folder.as_ptr(), &options.raw)
        })
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_checkpoint_reader {
        self.0.raw()
    }

    fn value_of(&self, key: &CStr) -> Result<Option<String>> {
        let mut value = ptr::null();
        // SAFETY: the value lives as long as the reader.
        unsafe {
            check(sys::gw_checkpoint_reader_get_value(self.as_raw(), key.as_ptr(), &mut value))?;
            Ok((!value.is_null()).then(|| string(value)))
        }
    }

    fn entry(&self, index: i32) -> Result<(String, String)> {
        let mut key = ptr::null();
        // SAFETY: the key lives as long as the reader.
        unsafe {
            check(sys::gw_checkpoint_reader_value_key(self.as_raw(), index, &mut key))?;
            Ok((string(key), self.value_of(CStr::from_ptr(key))?.unwrap_or_default()))
        }
    }

    fn describe(&self, index: i32) -> Result<SavedTensor> {
        // SAFETY: the struct is the header's. Its key and shape live as long as the reader.
        unsafe {
            let saved = filled(|it, _| sys::gw_checkpoint_reader_get(self.as_raw(), index, it))?;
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
