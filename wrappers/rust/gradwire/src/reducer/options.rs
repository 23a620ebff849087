use crate::ffi::{Handle, c_enum, filled, setters};
use crate::{AnyKey, Parameters, Reducer, Result, sys};

c_enum! {
    /// What a sum over ranks is divided by.
    pub enum Divisor {
        /// All ranks of the group.
        Ranks = GW_DIVIDE_BY_RANKS,
        /// The ranks that still have data.
        Active = GW_DIVIDE_BY_ACTIVE,
        /// Nothing: gradients are summed.
        One = GW_DIVIDE_BY_ONE,
    }
}

/// The options of a [`Reducer`]. All ranks must pass the same.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReducerBuilder {
    raw: sys::gw_reducer_options,
}

impl Default for ReducerBuilder {
    fn default() -> Self {
        // SAFETY: the call is thread safe, and the struct is the header's.
        let raw = unsafe { filled(|raw, size| sys::gw_reducer_options_init(raw, size)) };
        Self { raw: raw.expect("the library knows this struct") }
    }
}

impl ReducerBuilder {
    setters! {
        /// Dense gradients travel in buckets of about this size. By default 25 MiB.
        bucket_bytes: usize,
        /// By default [`Divisor::Ranks`].
        divisor: Divisor,
        /// Makes finishing without one of the gradients an error.
        require_all: bool,
        /// Makes dense 16-bit gradients add up in their own type, and not in `f32`.
        accumulate_in_16_bits: bool,
    }

    /// Makes the reducer of the parameters committed so far, but for local ones. Collective.
    pub fn build(self, parameters: &Parameters) -> Result<Reducer> {
        self.build_for(parameters, parameters.iter().map(|(key, ..)| key))
    }

    /// Like [`Self::build`], for some parameters, in the order of the forward pass. The others,
    /// such as frozen ones, take no room in its buckets.
    pub fn build_for(
        self,
        parameters: &Parameters,
        keys: impl IntoIterator<Item = impl Into<AnyKey>>,
    ) -> Result<Reducer> {
        let (count, indices) = parameters.list.indices(keys)?;
        let (list, _turn) = (parameters.list.lock(), parameters.group().turn()?);
        // SAFETY: the list is locked, it is this thread's turn, and the array has that length.
        let handle = unsafe {
            Handle::new(|it| {
                sys::gw_reducer_create_for(list.raw(), &self.raw, count, indices.as_ptr(), it)
            })
        }?;
        Ok(Reducer::adopt(handle, parameters))
    }
}
