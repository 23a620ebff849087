//! What the library is, and whether this crate can use it.

use crate::ffi::{filled, string};
use crate::{Error, ErrorKind, Result, sys};

/// Whether a back end works here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backend {
    /// Such as "ucx".
    pub name: String,
    /// Whether it can be used.
    pub available: bool,
    /// Its version, or why it is missing.
    pub detail: String,
}

/// An environment variable that the library reads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// Such as "GRADWIRE_TIMEOUT".
    pub name: String,
    /// The value in force. A secret is "hidden".
    pub value: String,
    /// If not, the value is the default.
    pub is_set: bool,
}

/// What the library is, and what it would use on this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LibraryInfo {
    /// Such as "0.1.0".
    pub version: String,
    /// The kernels in use: "scalar", "avx2", "avx512" or "neon".
    pub isa: String,
    /// The threads that a lone rank would use.
    pub threads: usize,
    /// Each back end that it knows.
    pub backends: Vec<Backend>,
    /// Each variable that it reads.
    pub settings: Vec<Setting>,
}

/// What `gradwire info` prints. It loads each back end to find out. A wrong setting is an error.
pub fn library_info() -> Result<LibraryInfo> {
    // SAFETY: the call is thread safe, the struct is the header's, and its strings are static.
    unsafe {
        let info = filled(|info, _| sys::gw_library_describe(info))?;
        Ok(LibraryInfo {
            version: string(info.version),
            isa: string(info.isa),
            threads: info.threads as usize,
            backends: (0..info.backends).map(backend).collect::<Result<_>>()?,
            settings: (0..info.settings as i32).map(setting).collect::<Result<_>>()?,
        })
    }
}

fn backend(index: i32) -> Result<Backend> {
    // SAFETY: likewise, and the detail is copied before the next call.
    unsafe {
        let info = filled(|info, _| sys::gw_backend_describe(index, info))?;
        let (name, detail) = (string(info.name), string(info.detail));
        Ok(Backend { name, available: info.available != 0, detail })
    }
}

fn setting(index: i32) -> Result<Setting> {
    // SAFETY: likewise, and the value is copied before the next call.
    unsafe {
        let info = filled(|info, _| sys::gw_setting_describe(index, info))?;
        Ok(Setting { name: string(info.name), value: string(info.value), is_set: info.is_set != 0 })
    }
}

/// The loader may find another copy of the library than the build did.
pub(crate) fn require_version() -> Result<()> {
    // SAFETY: the call is thread safe.
    let version = unsafe { sys::gw_version() };
    let found = (version / 10000, version / 100 % 100);
    let (major, minor) = (sys::GW_VERSION_MAJOR, sys::GW_VERSION_MINOR);
    if found.0 == major && found.1 >= minor {
        return Ok(());
    }
    let message = format!(
        "the library that was loaded is Gradwire {}.{}, but this program needs {major}.{minor} or \
         a later {major}.x. Install one, or put its folder first in LD_LIBRARY_PATH.",
        found.0, found.1
    );
    Err(Error::new(ErrorKind::Unavailable, message))
}
