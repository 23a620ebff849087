use std::ptr;

use crate::error::check;
use crate::ffi::{Handle, integer, number};
use crate::{AnyTensor, Element, Error, Result, Tensor, sys};

/// What is said of a message's entry. Combine the constants with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flags {
    /// Whether a reply may have a gradient for it. Floating point only.
    pub needs_gradient: bool,
    /// Whether each rank of the channel's partition has a copy, and sends one slice.
    pub partitioned: bool,
}

impl Flags {
    /// Neither.
    pub const NONE: Self = Self { needs_gradient: false, partitioned: false };
    /// Only `needs_gradient`.
    pub const NEEDS_GRADIENT: Self = Self { needs_gradient: true, ..Self::NONE };
    /// Only `partitioned`.
    pub const PARTITIONED: Self = Self { partitioned: true, ..Self::NONE };
}

impl std::ops::BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            needs_gradient: self.needs_gradient | other.needs_gradient,
            partitioned: self.partitioned | other.partitioned,
        }
    }
}

/// A list of tensors of any type, shape and layout, in which `None` is an entry too.
///
/// Its tensors can only be read, so a send may go on after the message is dropped, and the sender
/// can keep using them for its backward pass.
#[derive(Debug)]
pub struct Message {
    handle: Handle<sys::gw_message>,
    entries: Vec<(Option<AnyTensor>, Flags)>,
}

fn raw(tensor: Option<&AnyTensor>) -> *mut sys::gw_tensor {
    tensor.map_or(ptr::null_mut(), AnyTensor::as_raw)
}

impl Message {
    /// An empty message.
    pub fn new() -> Result<Self> {
        // SAFETY: the call is thread safe.
        let handle = unsafe { Handle::new(|message| sys::gw_message_create(message)) }?;
        Ok(Self { handle, entries: Vec::new() })
    }

    /// Appends a tensor, with no copy.
    pub fn add(&mut self, tensor: impl Into<AnyTensor>, flags: Flags) -> Result<&mut Self> {
        self.push(Some(tensor.into()), flags)
    }

    /// Appends an explicit "none".
    pub fn add_none(&mut self) -> Result<&mut Self> {
        self.push(None, Flags::NONE)
    }

    fn push(&mut self, tensor: Option<AnyTensor>, flags: Flags) -> Result<&mut Self> {
        let bits = i32::from(flags.needs_gradient) * sys::GW_NEEDS_GRADIENT
            + i32::from(flags.partitioned) * sys::GW_PARTITIONED;
        // SAFETY: the tensor moves into the message, which never lets it be written.
        check(unsafe { sys::gw_message_add(self.as_raw(), raw(tensor.as_ref()), bits) })?;
        self.entries.push((tensor, flags));
        Ok(self)
    }

    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Each entry's tensor, or `None` for "none", and its flags.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Option<&AnyTensor>, Flags)> {
        self.entries.iter().map(|(tensor, flags)| (tensor.as_ref(), *flags))
    }

    /// An entry's tensor, or `None` for "none", and its flags.
    pub fn entry(&self, index: usize) -> Result<(Option<&AnyTensor>, Flags)> {
        let (tensor, flags) = self.entries.get(index).ok_or_else(|| {
            Error::argument(format!("there is no entry {index}: the message has {}", self.len()))
        })?;
        Ok((tensor.as_ref(), *flags))
    }

    /// An entry that must be a dense tensor of `T`.
    pub fn dense<T: Element>(&self, index: usize) -> Result<&Tensor<T>> {
        let tensor = self.entry(index)?.0.ok_or_else(|| Error::argument("it is \"none\""));
        let about_entry =
            |error: Error| Error::new(error.kind(), format!("entry {index}: {error}"));
        tensor.and_then(AnyTensor::dense).map_err(about_entry)
    }

    /// Removes all entries.
    pub fn clear(&mut self) -> Result<()> {
        // SAFETY: sends that are in flight have entries of their own.
        check(unsafe { sys::gw_message_clear(self.as_raw()) })?;
        self.entries.clear();
        Ok(())
    }

    /// The message that carries this one's gradients back: one, or `None`, for each entry.
    pub fn reply(&self, gradients: impl IntoIterator<Item = Option<AnyTensor>>) -> Result<Self> {
        let gradients: Vec<_> = gradients.into_iter().collect();
        let tensors: Vec<_> = gradients.iter().map(|gradient| raw(gradient.as_ref())).collect();
        let (count, mut reply) = (integer(tensors.len(), "the number of gradients")?, Self::new()?);
        // SAFETY: the array has that length, and the tensors move into the reply.
        check(unsafe {
            sys::gw_message_reply(self.as_raw(), count, tensors.as_ptr(), reply.as_raw())
        })?;
        reply.read_entries()?;
        Ok(reply)
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_message {
        self.handle.raw()
    }

    /// Takes in the entries that the library has put in an empty message.
    pub(crate) fn read_entries(&mut self) -> Result<()> {
        // SAFETY: this thread has the message.
        let count = number(|count| unsafe { sys::gw_message_count(self.as_raw(), count) })?;
        for index in 0..count {
            let mut bits = 0;
            // SAFETY: likewise. The tensor keeps its memory from being used for another message.
            let tensor = unsafe {
                Handle::optional(|it| {
                    sys::gw_message_get(self.as_raw(), index as i32, it, &mut bits)
                })
            }?;
            let flags = Flags {
                needs_gradient: bits & sys::GW_NEEDS_GRADIENT != 0,
                partitioned: bits & sys::GW_PARTITIONED != 0,
            };
            self.entries.push((tensor.map(AnyTensor::describe).transpose()?, flags));
        }
        Ok(())
    }
}
