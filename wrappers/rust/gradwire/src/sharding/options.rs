use std::sync::atomic::{AtomicU64, Ordering};

use crate::ffi::{Handle, filled, setters};
use crate::list::Dependent;
use crate::{Parameters, Result, Sharding, sys};

/// The options of a [`Sharding`]. All ranks must pass the same.
#[derive(Clone, Debug)]
#[must_use]
pub struct ShardingBuilder {
    raw: sys::gw_sharding_options,
}

impl Default for ShardingBuilder {
    fn default() -> Self {
        // SAFETY: the call is thread safe, and the struct is the header's.
        let raw = unsafe { filled(|raw, size| sys::gw_sharding_options_init(raw, size)) };
        Self { raw: raw.expect("the library knows this struct") }
    }
}

impl ShardingBuilder {
    setters! {
        /// Each so many consecutive ranks hold one copy. By default all.
        ranks: usize,
    }

    /// Makes the ranks of each host hold one copy.
    pub fn each_host(mut self) -> Self {
        self.raw.ranks = sys::GW_EACH_HOST;
        self
    }

    /// Makes a sharding over the group of a list, with no units yet. Collective.
    pub fn build(self, parameters: &Parameters) -> Result<Sharding> {
        static SHARDINGS: AtomicU64 = AtomicU64::new(0);
        let group = parameters.group();
        let _turn = group.turn()?;
        // SAFETY: it is this thread's turn.
        let handle =
            unsafe { Handle::new(|it| sys::gw_sharding_create(group.as_raw(), &self.raw, it)) }?;
        // SAFETY: nothing else has the handle, and the struct is the header's.
        let info = unsafe { filled(|info, _| sys::gw_sharding_describe(handle.raw(), info)) }?;
        let number = group.count_sharding();
        if info.is_single_copy != 0 {
            parameters.list.fence.cover(number);
        }
        Ok(Sharding {
            handle: Dependent::new(handle, Some(&parameters.list)),
            id: SHARDINGS.fetch_add(1, Ordering::Relaxed),
            info,
            units: Vec::new(),
            shapes: Vec::new(),
        })
    }
}
