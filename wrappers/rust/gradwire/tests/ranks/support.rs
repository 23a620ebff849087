use std::fmt::Debug;
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use gradwire::{Context, ContextBuilder, Element, ErrorKind, Result, Tensor};

const DONE: &str = "this rank has finished";

/// Defines tests whose body runs in each of some processes: `fn name(context: 2) { ... }`.
macro_rules! on_ranks {
    ($(fn $name:ident($context:ident: $ranks:literal) $body:block)*) => {$(
        #[test]
        fn $name() {
            let path = concat!(module_path!(), "::", stringify!($name));
            $crate::support::run(path, $ranks, |builder| {
                let $context = builder.build()?;
                $body
                Ok(())
            });
        }
    )*};
}

/// Like `on_ranks!`, and defines each test twice: over shared memory, and over UCX.
macro_rules! on_both_transports {
    ($(fn $name:ident($context:ident: $ranks:literal) $body:block)*) => {$(
        mod $name {
            use gradwire::Transport;

            use super::*;

            fn body($context: gradwire::Context) -> gradwire::Result<()> {
                $body
                Ok(())
            }

            #[test]
            fn shm() {
                let path = concat!(module_path!(), "::shm");
                $crate::support::run(path, $ranks, |it| body(it.transport(Transport::Shm).build()?));
            }

            #[test]
            fn ucx() {
                let path = concat!(module_path!(), "::ucx");
                $crate::support::run(path, $ranks, |it| body(it.transport(Transport::Ucx).build()?));
            }
        }
    )*};
}

pub(crate) use {on_both_transports, on_ranks};

/// Starts this program again for each rank, with only the test at `path`. In those it runs `body`.
pub fn run(path: &str, ranks: usize, body: fn(ContextBuilder) -> Result<()>) {
    if let Ok(job) = env::var("TEST_JOB") {
        let builder = Context::builder().job(job).rank(rank()).ranks(ranks);
        body(builder.timeout(Duration::from_secs(120))).unwrap();
        leave();
    }
    let name = path.split_once("::").unwrap().1;
    let job = format!("{}-{}", process::id(), name.replace("::", "-"));
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(&job);
    fs::create_dir_all(&folder).unwrap();
    let start = |rank: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([name, "--exact", "--nocapture"]).current_dir(&folder);
        command.env("TEST_JOB", &job).env("TEST_RANK", rank.to_string());
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let children: Vec<_> = (0..ranks).map(start).collect();
    let mut failures = String::new();
    for (rank, child) in children.into_iter().enumerate() {
        let output = child.wait_with_output().unwrap();
        if !output.status.success() || !String::from_utf8_lossy(&output.stdout).contains(DONE) {
            let errors = String::from_utf8_lossy(&output.stderr);
            failures += &format!("rank {rank}, {}:\n{errors}\n", output.status);
        }
    }
    fs::remove_dir_all(folder).unwrap();
    assert!(failures.is_empty(), "{failures}");
}

pub fn rank() -> usize {
    env::var("TEST_RANK").unwrap().parse().unwrap()
}

/// Ends this rank as having passed, and drops nothing.
pub fn leave() -> ! {
    println!("{DONE}");
    process::exit(0)
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64]) {
    let close = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-12;
    let same = found.len() == expected.len() && found.iter().zip(expected).all(close);
    assert!(same, "{found:?} is not {expected:?}");
}

pub fn vector<T: Element>(values: &[T]) -> Tensor<T> {
    Tensor::from_vec(values.to_vec(), &[values.len()]).unwrap()
}
