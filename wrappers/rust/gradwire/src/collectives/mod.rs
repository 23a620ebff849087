//! Each collective, in a form that borrows its memory and blocks, and one that takes it and starts.

use std::ptr;

use crate::ffi::c_enum;
use crate::request::Work;
use crate::{Buffer, Element, Group, OwnedBuffer, Request, Result, Tensor};

mod operation;

use operation::Operation;

c_enum! {
    /// How values from different ranks combine.
    pub enum Reduction {
        /// Integers wrap; for [`Bool`](crate::Bool), "or".
        Sum = GW_SUM,
        /// Floating point only.
        Mean = GW_MEAN,
        /// NaN wins.
        Min = GW_MIN,
        /// NaN wins.
        Max = GW_MAX,
    }
}

/// Counts are in elements, one for each rank, and `None` means equal parts. All are collective.
impl Group {
    /// Combines `buffer` across ranks, in place; all end with the same bits. A sparse tensor gets
    /// each touched row once, in ascending order.
    pub fn all_reduce<B: Buffer + ?Sized>(
        &self,
        buffer: &mut B,
        reduction: Reduction,
    ) -> Result<()> {
        self.run_in_place(Operation::AllReduce(reduction), buffer)
    }

    /// Combines `input` across ranks, and leaves part r of the result in rank r's `output`.
    pub fn reduce_scatter<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl Buffer<Element = T> + ?Sized),
        reduction: Reduction,
        counts: Option<&[usize]>,
    ) -> Result<()> {
        self.run(Operation::ReduceScatter(reduction, counts), input, output)
    }

    /// Joins every rank's `input` in `output`, in rank order.
    pub fn all_gather<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl Buffer<Element = T> + ?Sized),
        counts: Option<&[usize]>,
    ) -> Result<()> {
        self.run(Operation::AllGather(counts), input, output)
    }

    /// Sends part r of `input` to rank r, and puts what rank r sent in part r of `output`.
    pub fn all_to_all<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl Buffer<Element = T> + ?Sized),
        input_counts: Option<&[usize]>,
        output_counts: Option<&[usize]>,
    ) -> Result<()> {
        self.run(Operation::AllToAll(input_counts, output_counts), input, output)
    }

    /// Copies rank `root`'s `buffer` to every other rank's.
    pub fn broadcast<B: Buffer + ?Sized>(&self, buffer: &mut B, root: usize) -> Result<()> {
        self.run_in_place(Operation::Broadcast(root), buffer)
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        let none = ptr::null_mut();
        // SAFETY: there is no memory.
        unsafe { self.call(Operation::Barrier, none, none, ptr::null_mut()) }
    }

    /// A barrier at which ranks that give another `name`, of up to 31 bytes, get an error that
    /// quotes both. `flags`, of which there may be up to 64, become the largest of all ranks'.
    pub fn named_barrier(&self, name: &str, flags: &mut [i64]) -> Result<()> {
        self.run_in_place(Operation::NamedBarrier(name), flags)
    }

    /// Starts [`Self::all_reduce`].
    pub fn start_all_reduce<B: OwnedBuffer>(
        &self,
        buffer: B,
        reduction: Reduction,
    ) -> Result<Request<B>> {
        self.start_in_place(Operation::AllReduce(reduction), buffer)
    }

    /// Starts [`Self::reduce_scatter`]. The request gives back the input and the output.
    pub fn start_reduce_scatter<T: Element>(
        &self,
        input: Tensor<T>,
        output: Tensor<T>,
        reduction: Reduction,
        counts: Option<&[usize]>,
    ) -> Result<Request<(Tensor<T>, Tensor<T>)>> {
        self.start(Operation::ReduceScatter(reduction, counts), input, output)
    }

    /// Starts [`Self::all_gather`]. The request gives back the input and the output.
    pub fn start_all_gather<T: Element>(
        &self,
        input: Tensor<T>,
        output: Tensor<T>,
        counts: Option<&[usize]>,
    ) -> Result<Request<(Tensor<T>, Tensor<T>)>> {
        self.start(Operation::AllGather(counts), input, output)
    }

    /// Starts [`Self::all_to_all`]. The request gives back the input and the output.
    pub fn start_all_to_all<T: Element>(
        &self,
        input: Tensor<T>,
        output: Tensor<T>,
        input_counts: Option<&[usize]>,
        output_counts: Option<&[usize]>,
    ) -> Result<Request<(Tensor<T>, Tensor<T>)>> {
        self.start(Operation::AllToAll(input_counts, output_counts), input, output)
    }

    /// Starts [`Self::broadcast`].
    pub fn start_broadcast<B: OwnedBuffer>(&self, buffer: B, root: usize) -> Result<Request<B>> {
        self.start_in_place(Operation::Broadcast(root), buffer)
    }

    /// Starts [`Self::barrier`].
    pub fn start_barrier(&self) -> Result<Request> {
        let none = ptr::null_mut();
        // SAFETY: there is no memory.
        let work = unsafe { Work::start(|out| self.call(Operation::Barrier, none, none, out)) }?;
        Ok(Request::new(work, ()))
    }

    /// Starts [`Self::named_barrier`].
    pub fn start_named_barrier(
        &self,
        name: &str,
        flags: Tensor<i64>,
    ) -> Result<Request<Tensor<i64>>> {
        self.start_in_place(Operation::NamedBarrier(name), flags)
    }
}
