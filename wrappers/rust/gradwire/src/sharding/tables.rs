//! Tables, whose rows are looked up rather than gathered.
//!
//! A look-up reads a single copy in place, so it borrows the list as a gather does. Whatever
//! changes rows borrows it mutably, and lies inside its fence.

use std::ptr;

use crate::ffi::{Handle, NO_STREAM, integer, number, text};
use crate::tensor::Memory;
use crate::{
    AnyTensor, Element, Error, Lookup, LookupBuilder, Parameters, Result, ShardedTensor, Sharding,
    Tensor, Unit, sys,
};

impl Sharding {
    /// Adds a table of floating-point rows that is split by row, as a unit of its own. The sharding
    /// must hold one copy over all its ranks. Gathering that unit makes the whole table.
    pub fn add_table<T: Element>(
        &mut self,
        name: &str,
        shape: [usize; 2],
    ) -> Result<ShardedTensor<T>> {
        let (name, dtype) = (text(name, "name")?, T::DTYPE as i32);
        let (rows, width) = (integer(shape[0], "rows")?, integer(shape[1], "width")?);
        // SAFETY: the list is locked.
        let index = self.handle.with(|it| unsafe {
            let (name, unit) = (name.as_ptr(), ptr::null_mut());
            number(|at| sys::gw_sharding_add_table(it, name, dtype, rows, width, unit, at))
        })?;
        self.units.push(index..index);
        Ok(self.push(index, &shape))
    }

    /// Sets a table's rows from `first` on to rank `root`'s `values`, which lie end to end. Other
    /// ranks' `first` and `values` are ignored. Collective.
    pub fn write_rows<T: Element>(
        &self,
        parameters: &mut Parameters,
        table: ShardedTensor<T>,
        first: usize,
        values: &[T],
        root: usize,
    ) -> Result<()> {
        self.list().require_same(&parameters.list)?;
        let values = Memory::readable(values).wrap_matrix(self.width(table.unit, table.index)?)?;
        // The library refuses a bad `first` on all ranks, and only if it is the root's.
        let (first, root) = (first.try_into().unwrap_or(i64::MAX), integer(root, "root")?);
        let _turn = self.list().group.turn()?;
        // SAFETY: the list is locked, it is this thread's turn, and no weights are borrowed.
        self.handle.change(|it| unsafe {
            let table = table.index as i32;
            sys::gw_sharding_write_rows(it, table, first, values.raw(), root, NO_STREAM)
        })
    }

    /// The ids of this rank's rows of a table, ascending, as in its optimizer state.
    pub fn own_rows<T: Element>(&self, table: ShardedTensor<T>) -> Result<Tensor<i64>> {
        self.require_own(table.unit)?;
        // SAFETY: the list is locked, and nothing else has the new tensor.
        let ids = self.handle.with(|it| unsafe {
            Handle::new(|ids| sys::gw_sharding_own_rows(it, table.index as i32, ids))
        })?;
        AnyTensor::describe(ids)?.try_into()
    }

    /// Runs look-ups in one exchange, and returns what the backward pass needs of each. Ranks may
    /// pass different ones, or none. Collective, except in a [single copy](Self::is_single_copy).
    ///
    /// An id or offset out of range changes nothing, and a collective call reports it on all ranks.
    /// A [`max_norm`](LookupBuilder::max_norm) is refused: it needs [`Self::look_up_mut`].
    pub fn look_up<'a>(
        &self,
        parameters: &Parameters,
        lookups: impl IntoIterator<Item = LookupBuilder<'a>>,
    ) -> Result<Vec<Lookup>> {
        let lookups = Vec::from_iter(lookups);
        if lookups.iter().any(LookupBuilder::has_max_norm) {
            return Err(Error::argument("max_norm changes the table: call `look_up_mut`"));
        }
        self.run(parameters, &lookups)
    }

    /// Like [`Self::look_up`], where a [`max_norm`](LookupBuilder::max_norm) may change rows. That
    /// makes it collective in a single copy too, where all ranks must then have one.
    pub fn look_up_mut<'a>(
        &self,
        parameters: &mut Parameters,
        lookups: impl IntoIterator<Item = LookupBuilder<'a>>,
    ) -> Result<Vec<Lookup>> {
        self.run(parameters, &Vec::from_iter(lookups))
    }

    /// If any has a `max_norm`, the caller must have borrowed `parameters` mutably.
    fn run(&self, parameters: &Parameters, builders: &[LookupBuilder]) -> Result<Vec<Lookup>> {
        self.list().require_same(&parameters.list)?;
        self.list().fence.require_intact()?;
        let lookups = builders.iter().map(|each| each.build(self, parameters));
        let lookups = lookups.collect::<Result<Vec<_>>>()?;
        let handles = Vec::from_iter(lookups.iter().map(Lookup::as_raw));
        let count = integer(handles.len(), "the number of look-ups")?;
        // Even in a single copy, a failure in training is sent to the other ranks.
        let _turn = self.list().group.turn()?;
        // SAFETY: the list is locked, it is this thread's turn, and the builders still borrow their
        // memory. Look-ups that have run let go of it, and those that have failed are dropped.
        // Another rank's `max_norm` may change a scattered shard, but that is never lent.
        let call = |it| unsafe { sys::gw_sharding_look_up(it, count, handles.as_ptr(), NO_STREAM) };
        match self.is_single_copy() && builders.iter().any(LookupBuilder::has_max_norm) {
            true => self.handle.change(call)?,
            false => self.handle.call(call)?,
        }
        Ok(lookups)
    }

    /// The length of a table's rows.
    pub(super) fn width(&self, unit: Unit, index: usize) -> Result<usize> {
        self.require_own(unit)?;
        match self.shapes[index][..] {
            [_, width] if width > 0 => Ok(width),
            _ => Err(Error::argument(format!("tensor {index} of the sharding is no table"))),
        }
    }
}
