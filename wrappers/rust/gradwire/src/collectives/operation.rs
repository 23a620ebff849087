//! What the two forms of each collective share.

use std::ptr;

use crate::buffer::write_to;
use crate::error::check;
use crate::ffi::{NO_STREAM, integer, integers, text};
use crate::request::{RequestOut, Work};
use crate::{Buffer, Element, Error, Group, OwnedBuffer, Reduction, Request, Result, Tensor, sys};

/// Elements for each rank, or `None` for equal parts.
type Counts<'a> = Option<&'a [usize]>;

/// A collective, less its tensors.
#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    AllReduce(Reduction),
    ReduceScatter(Reduction, Counts<'a>),
    AllGather(Counts<'a>),
    AllToAll(Counts<'a>, Counts<'a>),
    Broadcast(usize),
    Barrier,
    NamedBarrier(&'a str),
}

impl Group {
    pub(super) fn run_in_place<B: Buffer + ?Sized>(
        &self,
        operation: Operation,
        buffer: &mut B,
    ) -> Result<()> {
        // SAFETY: the work ends within the borrow.
        write_to(buffer, |it| unsafe { self.call(operation, it.raw(), it.raw(), ptr::null_mut()) })
    }

    pub(super) fn run(
        &self,
        operation: Operation,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl Buffer + ?Sized),
    ) -> Result<()> {
        let input = input.readable()?;
        // SAFETY: the work ends within the borrows, and only reads its input.
        write_to(output, |it| unsafe {
            self.call(operation, input.raw(), it.raw(), ptr::null_mut())
        })
    }

    pub(super) fn start_in_place<B: OwnedBuffer>(
        &self,
        operation: Operation,
        mut buffer: B,
    ) -> Result<Request<B>> {
        let it = buffer.writable()?;
        // SAFETY: the library keeps the memory alive, and the request hides it meanwhile.
        let work = unsafe { Work::start(|out| self.call(operation, it.raw(), it.raw(), out)) }?;
        Ok(Request::new(work, buffer).then(|buffer| buffer.reclaim(&Ok(()))))
    }

    pub(super) fn start<T: Element>(
        &self,
        operation: Operation,
        input: Tensor<T>,
        output: Tensor<T>,
    ) -> Result<Request<(Tensor<T>, Tensor<T>)>> {
        // SAFETY: the library keeps the memory alive, and the request hides it meanwhile.
        let work = unsafe {
            Work::start(|out| self.call(operation, input.as_raw(), output.as_raw(), out))
        }?;
        Ok(Request::new(work, (input, output)))
    }

    fn counts(&self, counts: Counts) -> Result<Vec<i64>> {
        match counts {
            Some(counts) if counts.len() != self.size() => {
                let (given, ranks) = (counts.len(), self.size());
                Err(Error::argument(format!("there are {given} counts for {ranks} ranks")))
            }
            _ => integers(counts.unwrap_or_default(), "a count"),
        }
    }

    /// # Safety
    /// Until the work ends, nothing else may write to `input` or use `output`.
    pub(super) unsafe fn call(
        &self,
        operation: Operation,
        input: *mut sys::gw_tensor,
        output: *mut sys::gw_tensor,
        out: RequestOut,
    ) -> Result<()> {
        let (sent, received) = match operation {
            Operation::ReduceScatter(_, counts) | Operation::AllGather(counts) => (counts, None),
            Operation::AllToAll(sent, received) => (sent, received),
            _ => (None, None),
        };
        let counts = [self.counts(sent)?, self.counts(received)?];
        let ranks = counts[0].len().max(counts[1].len()) as i32;
        let [sent, received] =
            counts.each_ref().map(|it| if it.is_empty() { ptr::null() } else { it.as_ptr() });
        let (group, _turn) = (self.as_raw(), self.turn()?);
        // SAFETY: the caller's promise. It is this thread's turn, and the library copies the counts.
        check(unsafe {
            match operation {
                Operation::AllReduce(how) => {
                    sys::gw_all_reduce(group, output, how as i32, NO_STREAM, out)
                }
                Operation::ReduceScatter(how, _) => sys::gw_reduce_scatter(
                    group, input, output, how as i32, ranks, sent, NO_STREAM, out,
                ),
                Operation::AllGather(_) => {
                    sys::gw_all_gather(group, input, output, ranks, sent, NO_STREAM, out)
                }
                Operation::AllToAll(..) => {
                    sys::gw_all_to_all(group, input, output, ranks, sent, received, NO_STREAM, out)
                }
                Operation::Broadcast(root) => {
                    sys::gw_broadcast(group, output, integer(root, "root")?, NO_STREAM, out)
                }
                Operation::Barrier => sys::gw_barrier(group, out),
                Operation::NamedBarrier(name) => {
                    let name = text(name, "name")?;
                    sys::gw_named_barrier(group, name.as_ptr(), output, out)
                }
            }
        })
    }
}
