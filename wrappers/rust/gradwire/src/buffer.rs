//! What can be lent to the library, or given to it for a while.

use crate::tensor::{Memory, TensorHandle};
use crate::{Element, Result};

/// What a blocking collective works on: a slice, array, `Vec`, [`Tensor`](crate::Tensor) or
/// [`SparseTensor`](crate::SparseTensor).
pub trait Buffer: Lend {
    /// The type of its elements.
    type Element: Element;
}

/// What a [`Request`](crate::Request) can hold: a dense or sparse tensor. The library
/// keeps its memory alive for as long as it needs it.
pub trait OwnedBuffer: Buffer + Sized {}

/// Other crates cannot name this, so they can neither implement nor import it.
pub trait Lend {
    fn readable(&self) -> Result<TensorHandle>;

    fn writable(&mut self) -> Result<TensorHandle> {
        self.readable()
    }

    /// Follows work that may have written to it.
    fn reclaim(&mut self, _outcome: &Result<()>) -> Result<()> {
        Ok(())
    }
}

/// Lends `buffer` to a call that may write to it, and that ends its work before it returns.
pub(crate) fn write_to<B: Buffer + ?Sized>(
    buffer: &mut B,
    call: impl FnOnce(&TensorHandle) -> Result<()>,
) -> Result<()> {
    let outcome = call(&buffer.writable()?);
    let reclaimed = buffer.reclaim(&outcome);
    outcome.and(reclaimed)
}

macro_rules! borrowed_buffers {
    ($([$($generics:tt)*] $type:ty,)*) => {$(
        impl<T: Element, $($generics)*> Buffer for $type {
            type Element = T;
        }

        impl<T: Element, $($generics)*> Lend for $type {
            fn readable(&self) -> Result<TensorHandle> {
                Memory::readable(self).wrap(&[self.len()])
            }

            fn writable(&mut self) -> Result<TensorHandle> {
                let shape = [self.len()];
                Memory::writable(self).wrap(&shape)
            }
        }
    )*};
}

borrowed_buffers! {
    [] [T],
    [] Vec<T>,
    [const N: usize] [T; N],
}
