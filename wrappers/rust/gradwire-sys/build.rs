//! Finds `libgradwire` through pkg-config, and checks that it is recent enough.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io, os};

const SONAME: &str = "libgradwire.so.0";
const REMEDY: &str = "Install it from Gradwire's source with `./autogen.sh && ./configure && make \
                      && sudo make install && sudo ldconfig`. If it is under another prefix, set \
                      PKG_CONFIG_PATH to PREFIX/lib/pkgconfig.";

fn pkg_config(question: &str) -> Result<String, String> {
    let program = env::var_os("PKG_CONFIG").unwrap_or("pkg-config".into());
    let answer = Command::new(&program).args([question, "gradwire"]).output();
    let answer = answer.map_err(|error| {
        format!("cannot run {program:?} to find the Gradwire library: {error}. Install pkg-config.")
    })?;
    if !answer.status.success() {
        return Err(format!("pkg-config does not find the Gradwire library. {REMEDY}"));
    }
    Ok(String::from_utf8_lossy(&answer.stdout).trim().to_owned())
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut parts = version.split('.').map(str::parse);
    Some((parts.next()?.ok()?, parts.next()?.ok()?))
}

fn find() -> Result<PathBuf, String> {
    let version = pkg_config("--modversion")?;
    let folder = pkg_config("--variable=libdir")?;
    println!("cargo::rerun-if-changed={}/gradwire.pc", pkg_config("--variable=pcfiledir")?);
    let needed @ (major, minor) = major_and_minor(env!("CARGO_PKG_VERSION")).expect("a version");
    if !major_and_minor(&version).is_some_and(|found| found.0 == major && found >= needed) {
        return Err(format!(
            "the library in {folder} is Gradwire {version}, but this crate needs {major}.{minor} \
             or a later {major}.x. {REMEDY}"
        ));
    }
    let library = Path::new(&folder).join(SONAME);
    library.canonicalize().map_err(|error| {
        format!("pkg-config names {}, which cannot be opened: {error}. {REMEDY}", library.display())
    })?;
    println!("cargo::metadata=libdir={folder}");
    std::path::absolute(library).map_err(|error| error.to_string())
}

/// Cargo puts a search path on the loader's only if it is under `target`. With links there,
/// `cargo run` and `cargo test` work whatever the library's prefix.
fn link(library: &Path) -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for name in ["libgradwire.so", SONAME] {
        let _ = fs::remove_file(folder.join(name));
        os::unix::fs::symlink(library, folder.join(name))?;
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=dylib=gradwire");
    Ok(())
}

fn main() -> ExitCode {
    for suffix in ["", "_PATH", "_LIBDIR", "_SYSROOT_DIR"] {
        println!("cargo::rerun-if-env-changed=PKG_CONFIG{suffix}");
    }
    let linked = find().and_then(|library| {
        link(&library).map_err(|error| format!("cannot link to {}: {error}", library.display()))
    });
    let Err(message) = linked else { return ExitCode::SUCCESS };
    println!("cargo::error={message}");
    ExitCode::FAILURE
}
