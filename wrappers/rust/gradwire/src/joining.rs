//! How to join a job.

use std::any::Any;
use std::ffi::{CString, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{ptr, slice};

use crate::ffi::{Handle, c_enum, filled, setters, text};
use crate::info::require_version;
use crate::{Context, Error, ErrorKind, Result, sys};

c_enum! {
    /// What carries data between ranks.
    pub enum Transport {
        /// `GRADWIRE_TRANSPORT`, else shared memory on a host and UCX between.
        Auto = GW_TRANSPORT_AUTO,
        /// Shared memory only: all ranks must be on one host.
        Shm = GW_TRANSPORT_SHM,
        /// UCX everywhere.
        Ucx = GW_TRANSPORT_UCX,
    }
}

type Failure = Box<dyn std::error::Error + Send + Sync>;
type AllGather<'a> = Box<dyn FnMut(&[u8], &mut [u8]) -> Result<(), Failure> + 'a>;

/// The options of a [`Context`]. Those left out come from the environment.
#[must_use]
pub struct ContextBuilder<'a> {
    raw: sys::gw_context_options,
    job: Option<String>,
    rendezvous: Option<String>,
    secret: Option<String>,
    network_interface: Option<String>,
    exchange: Option<AllGather<'a>>,
}

impl Default for ContextBuilder<'_> {
    fn default() -> Self {
        // SAFETY: the call is thread safe, and the struct is the header's.
        let raw = unsafe { filled(|raw, size| sys::gw_context_options_init(raw, size)) };
        Self {
            raw: raw.expect("the library knows this struct"),
            job: None,
            rendezvous: None,
            secret: None,
            network_interface: None,
            exchange: None,
        }
    }
}

macro_rules! text_setters {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(self, value: impl Into<String>) -> Self {
            Self { $name: Some(value.into()), ..self }
        }
    )*};
}

impl<'a> ContextBuilder<'a> {
    setters! {
        /// This process's rank.
        rank: usize,
        /// How many ranks the job has.
        ranks: usize,
        /// What carries data between ranks.
        transport: Transport,
        /// Threads for kernels. By default `GRADWIRE_THREADS`, else this rank's share of the cores.
        threads: usize,
        /// How long to wait for a rank. By default `GRADWIRE_TIMEOUT`, else 600 s.
        timeout: Duration,
        /// The silence after which another host's rank is lost. By default `GRADWIRE_HEARTBEAT`,
        /// else 30 s.
        heartbeat: Duration,
    }

    text_setters! {
        /// Names the job on this host.
        job,
        /// "host:port" at which rank 0 listens for ranks of other hosts.
        rendezvous,
        /// What a rank must know to join at the rendezvous.
        secret,
        /// Such as "eth0", for data between hosts.
        network_interface,
    }

    /// Bootstraps the ranks through an all-gather, such as MPI's. It is given this rank's bytes,
    /// and fills its second argument with every rank's, in rank order. It runs a few times on the
    /// thread that calls `build`, and needs `rank` and `ranks`.
    pub fn exchange<E: Into<Failure>>(
        self,
        mut all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E> + 'a,
    ) -> Self {
        let boxed: AllGather = Box::new(move |mine, all| all_gather(mine, all).map_err(E::into));
        Self { exchange: Some(boxed), ..self }
    }

    /// Joins the job. Collective.
    pub fn build(self) -> Result<Context> {
        require_version()?;
        let optional = |value: Option<String>, name| value.map(|it| text(it, name)).transpose();
        let texts = [
            optional(self.job, "job")?,
            optional(self.rendezvous, "rendezvous")?,
            optional(self.secret, "secret")?,
            optional(self.network_interface, "network_interface")?,
        ];
        let pointer = |text: &Option<CString>| text.as_ref().map_or(ptr::null(), |it| it.as_ptr());
        let mut raw = self.raw;
        [raw.job, raw.rendezvous, raw.secret, raw.network_interface] =
            texts.each_ref().map(pointer);

        let mut state = None;
        if let Some(all_gather) = self.exchange {
            if raw.rank < 0 || raw.ranks < 0 {
                return Err(Error::argument("an exchange needs rank and ranks"));
            }
            let ranks = raw.ranks as usize;
            let state = state.insert(Exchange { all_gather, ranks, failure: None });
            raw.exchange = Some(exchange);
            raw.exchange_user = ptr::from_mut(state).cast();
        }
        // SAFETY: all that the options point to outlives the call, which keeps none of it.
        let handle = unsafe { Handle::new(|made| sys::gw_context_create(&raw, made)) };
        match state.and_then(|state| state.failure) {
            Some(Ok(why)) => {
                Err(Error::new(ErrorKind::System, format!("the exchange failed: {why}")))
            }
            Some(Err(payload)) => panic::resume_unwind(payload),
            None => Context::adopt(handle?),
        }
    }
}

struct Exchange<'a> {
    all_gather: AllGather<'a>,
    ranks: usize,
    /// An error, or a panic, which must not unwind through C.
    failure: Option<Result<Failure, Box<dyn Any + Send>>>,
}

unsafe extern "C" fn exchange(
    user: *mut c_void,
    mine: *const c_void,
    bytes: i64,
    all: *mut c_void,
) -> i32 {
    // SAFETY: `build` passed its `Exchange`, and is waiting for this call.
    let state = unsafe { &mut *user.cast::<Exchange>() };
    let bytes = bytes as usize;
    // SAFETY: `mine` has that many bytes. The copy is because it may lie within `all`.
    let mine = unsafe { slice::from_raw_parts(mine.cast::<u8>(), bytes) }.to_vec();
    // SAFETY: `all` has that many bytes for each rank, and they are set before they are lent.
    let all = unsafe {
        all.cast::<u8>().write_bytes(0, bytes * state.ranks);
        slice::from_raw_parts_mut(all.cast(), bytes * state.ranks)
    };
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| (state.all_gather)(&mine, all).err()));
    let Some(failure) = outcome.transpose() else { return 0 };
    state.failure.get_or_insert(failure);
    1
}
