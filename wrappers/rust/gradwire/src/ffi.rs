//! Handles, and the conversions that every call into C needs.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{self, NonNull};
use std::time::Duration;
use std::{fmt, mem};

use crate::error::{Error, Result, check};
use crate::sys;

/// The safe layer works on host memory, which ignores streams.
pub const NO_STREAM: sys::gw_stream = sys::GW_STREAM_NONE;

/// One reference to an object of the library's.
pub struct Handle<T>(NonNull<T>);

// SAFETY: no handle is tied to a thread, and releasing one is thread safe.
unsafe impl<T> Send for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the reference that `call` writes, if it writes one.
    ///
    /// # Safety
    /// On success `call` must leave null there, or a reference that the caller owns.
    pub unsafe fn optional(
        call: impl FnOnce(*mut *mut T) -> sys::gw_status,
    ) -> Result<Option<Self>> {
        let mut raw = ptr::null_mut();
        check(call(&mut raw))?;
        Ok(NonNull::new(raw).map(Self))
    }

    /// # Safety
    /// As for [`Self::optional`].
    pub unsafe fn new(call: impl FnOnce(*mut *mut T) -> sys::gw_status) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Self::optional(call) }?.expect("a call that succeeds sets its output"))
    }

    /// # Safety
    /// `raw` must be a reference that the caller owns.
    pub unsafe fn adopt(raw: *mut T) -> Self {
        Self(NonNull::new(raw).expect("a call that succeeds sets its output"))
    }

    pub fn retain(&self) -> Result<Self> {
        // SAFETY: the handle is live, and retaining is thread safe.
        check(unsafe { sys::gw_retain(self.raw().cast()) })?;
        Ok(Self(self.0))
    }

    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: this value owns one reference.
        unsafe { sys::gw_release(self.raw().cast()) };
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Has `call` fill one of the header's structs, whose size it is told both ways.
///
/// # Safety
/// `T` must be such a struct: it starts with its size, and is valid when all zero.
pub unsafe fn filled<T>(call: impl FnOnce(*mut T, u64) -> sys::gw_status) -> Result<T> {
    let size = size_of::<T>() as u64;
    // SAFETY: the caller's promise.
    let mut value = unsafe { mem::zeroed::<T>() };
    // SAFETY: the caller's promise.
    unsafe { (&raw mut value).cast::<u64>().write(size) };
    check(call(&mut value, size))?;
    Ok(value)
}

/// The count or index that `call` writes.
pub fn number(call: impl FnOnce(*mut i32) -> sys::gw_status) -> Result<usize> {
    let mut value = 0;
    check(call(&mut value))?;
    Ok(value as usize)
}

/// # Safety
/// `text` must be a C string.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

pub fn text(value: impl Into<Vec<u8>>, name: &str) -> Result<CString> {
    CString::new(value).map_err(|_| Error::argument(format!("{name} has a zero byte")))
}

/// A reason to abort, which must not itself be refused.
pub fn reason(value: &str) -> CString {
    CString::new(value.replace('\0', "\\0")).unwrap_or_default()
}

pub fn integer<T: TryFrom<U>, U: Copy + fmt::Display>(value: U, name: &str) -> Result<T> {
    T::try_from(value)
        .map_err(|_| Error::argument(format!("{name} is {value}, which is out of range")))
}

pub fn integers(values: &[usize], name: &str) -> Result<Vec<i64>> {
    values.iter().map(|&value| integer(value, name)).collect()
}

pub fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

/// An option, as the field of a C struct. Integers saturate, and the library checks the range.
pub trait Field<C> {
    fn to_c(self) -> C;
}

impl Field<f64> for f64 {
    fn to_c(self) -> f64 {
        self
    }
}

impl Field<f64> for Duration {
    /// To the library, zero would mean its default.
    fn to_c(self) -> f64 {
        self.max(Duration::from_nanos(1)).as_secs_f64()
    }
}

impl<C: From<bool>> Field<C> for bool {
    fn to_c(self) -> C {
        self.into()
    }
}

impl Field<i32> for usize {
    fn to_c(self) -> i32 {
        self.try_into().unwrap_or(i32::MAX)
    }
}

impl Field<i64> for usize {
    fn to_c(self) -> i64 {
        self.try_into().unwrap_or(i64::MAX)
    }
}

/// Builder methods, each of which sets its namesake in the C struct `self.raw`.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $type) -> Self {
            self.raw.$name = $crate::ffi::Field::to_c(value);
            self
        }
    )*};
}

/// An enum whose variants stand for constants of the header.
macro_rules! c_enum {
    ($(#[$doc:meta])* pub enum $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $code:ident,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(i32)]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $crate::sys::$code,)*
        }

        impl $name {
            /// The variant that a constant of [`sys`](crate::sys) stands for.
            pub fn from_code(code: i32) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|&variant| variant as i32 == code)
            }
        }

        impl $crate::ffi::Field<i32> for $name {
            fn to_c(self) -> i32 {
                self as i32
            }
        }
    };
}

/// A value that a newer library has, and this crate lacks.
pub fn unknown(what: &str, code: i32) -> Error {
    let message = format!("the library gave {what} {code}, which this crate lacks: upgrade it");
    Error::new(crate::ErrorKind::Unsupported, message)
}

pub(crate) use {c_enum, setters};
