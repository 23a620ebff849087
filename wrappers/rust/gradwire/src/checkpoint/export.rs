use crate::ffi::{filled, setters};
use crate::{DType, sys};

/// How [`CheckpointReader::export`](crate::CheckpointReader::export) writes weights.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ExportOptions {
    pub(super) raw: sys::gw_export_options,
}

impl Default for ExportOptions {
    fn default() -> Self {
        // SAFETY: the call is thread safe, and the struct is the header's.
        let raw = unsafe { filled(|raw, size| sys::gw_export_options_init(raw, size)) };
        Self { raw: raw.expect("the library knows this struct") }
    }
}

impl ExportOptions {
    setters! {
        /// More than this is split into files with an index. By default 5 GB.
        max_file_bytes: usize,
    }

    /// The type for floating tensors. By default each keeps its own.
    pub fn dtype(mut self, value: DType) -> Self {
        self.raw.dtype = value as i64;
        self
    }
}
