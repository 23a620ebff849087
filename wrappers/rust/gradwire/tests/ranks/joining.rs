use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use std::{panic, thread};

use gradwire::ErrorKind::{Argument, System};
use gradwire::{Context, Reduction, Result, Transport, library_info, sys};

use crate::support::{assert_fails, rank, run};

#[test]
fn options_reach_the_context() -> Result<()> {
    let builder = Context::builder().rank(0).ranks(1).threads(3);
    let context = builder.timeout(Duration::from_millis(1500)).build()?;
    let info = context.info();
    assert_eq!((info.ranks, info.threads, info.timeout.as_millis()), (1, 3, 1500));
    assert_fails(Context::builder().rank(1 << 40).ranks(2).build(), Argument, "rank");
    assert_fails(Context::builder().job("a\0b").build(), Argument, "job has a zero byte");
    Ok(())
}

#[test]
fn the_crate_and_the_library_have_the_headers_version() -> Result<()> {
    let parts = [sys::GW_VERSION_MAJOR, sys::GW_VERSION_MINOR, sys::GW_VERSION_PATCH];
    assert_eq!(parts.map(|part| part.to_string()).join("."), env!("CARGO_PKG_VERSION"));
    let info = library_info()?;
    assert_eq!(info.version, env!("CARGO_PKG_VERSION"));
    assert!(info.backends.iter().any(|backend| backend.name == "ucx" && backend.available));
    let isa = info.settings.iter().find(|setting| setting.name == "GRADWIRE_ISA").unwrap();
    assert_eq!((&isa.value, isa.is_set), (&info.isa, std::env::var_os("GRADWIRE_ISA").is_some()));
    Ok(())
}

fn connect() -> io::Result<UnixStream> {
    if rank() == 0 {
        return Ok(UnixListener::bind("socket")?.accept()?.0);
    }
    let attempt = |_| {
        thread::sleep(Duration::from_millis(10));
        UnixStream::connect("socket").ok()
    };
    (0..6000).find_map(attempt).ok_or(io::ErrorKind::TimedOut.into())
}

#[test]
fn ranks_meet_through_an_exchange_and_talk_over_ucx() {
    run(
        concat!(module_path!(), "::ranks_meet_through_an_exchange_and_talk_over_ucx"),
        2,
        |builder| {
            let mut peer = connect().unwrap();
            let all_gather = move |mine: &[u8], all: &mut [u8]| {
                all[rank() * mine.len()..][..mine.len()].copy_from_slice(mine);
                peer.write_all(mine)?;
                peer.read_exact(&mut all[(1 - rank()) * mine.len()..][..mine.len()])
            };
            let context = builder.transport(Transport::Ucx).exchange(all_gather).build()?;
            let mut total = [rank() as u8 + 1];
            context.world().all_reduce(&mut total, Reduction::Sum)?;
            assert_eq!((total, &*context.info().transport), ([3], "ucx"));
            context.close()
        },
    );
}

#[test]
fn an_exchanges_error_or_panic_reaches_the_caller() {
    let failing = |_: &[u8], _: &mut [u8]| Err("no route");
    assert_fails(Context::builder().exchange(failing).build(), Argument, "needs rank and ranks");
    let builder = || Context::builder().rank(0).ranks(2);
    assert_fails(builder().exchange(failing).build(), System, "no route");
    let panicking = |_: &[u8], _: &mut [u8]| -> Result<()> { panic::panic_any(42u8) };
    let payload = panic::catch_unwind(|| builder().exchange(panicking).build()).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&42u8));
}
