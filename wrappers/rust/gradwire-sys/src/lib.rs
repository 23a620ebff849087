//! Raw bindings to `libgradwire`, which the build finds through pkg-config.
//!
//! The `gradwire` crate is the safe layer over these. A fallible call returns a [`gw_status`], and
//! [`gw_last_error`] then names the cause. One thread at a time may use a handle unless its
//! function says otherwise.

#![no_std]
#![allow(non_camel_case_types)]

#[rustfmt::skip]
mod generated;

pub use generated::*;
