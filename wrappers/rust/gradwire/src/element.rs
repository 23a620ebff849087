//! Element types, with the three that the standard library lacks.

use std::fmt;

use crate::ffi::c_enum;

/// A type that tensors can hold. Every bit pattern of each is a value, as data from other ranks
/// requires.
pub trait Element: Copy + Default + fmt::Debug + Send + Sync + 'static + sealed::Sealed {
    /// Its name to the library.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($variant:ident = $code:ident for $type:ident,)*) => {
        c_enum! {
            /// An element type, as a value.
            pub enum DType {
                $(#[doc = concat!("[`", stringify!($type), "`]")] $variant = $code,)*
            }
        }
        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

elements! {
    Float64 = GW_FLOAT64 for f64,
    Float32 = GW_FLOAT32 for f32,
    Float16 = GW_FLOAT16 for F16,
    Bfloat16 = GW_BFLOAT16 for Bf16,
    Int8 = GW_INT8 for i8,
    Int16 = GW_INT16 for i16,
    Int32 = GW_INT32 for i32,
    Int64 = GW_INT64 for i64,
    Uint8 = GW_UINT8 for u8,
    Uint16 = GW_UINT16 for u16,
    Uint32 = GW_UINT32 for u32,
    Uint64 = GW_UINT64 for u64,
    Bool = GW_BOOL for Bool,
}

/// A truth value as one byte. A `bool` could not hold every byte that another rank may send.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Bool(pub u8);

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

/// The bits of an IEEE half-precision number. `f32::from` widens it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a bfloat16. `f32::from` widens it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Bf16(pub u16);

/// Drops the low `count` bits, rounding to the nearest and ties to even.
fn round_off(bits: u32, count: u32) -> u16 {
    ((bits + (1 << (count - 1)) - 1 + ((bits >> count) & 1)) >> count) as u16
}

impl F16 {
    /// The difference between the biases of the two exponents, in place.
    const REBIAS: u32 = (127 - 15) << 23;
    const INFINITY: u16 = 0x7C00;
    const SMALLEST_NORMAL: u16 = 0x0400;
    const SUBNORMAL_STEP: f32 = 1.0 / (1 << 24) as f32;

    /// The nearest value; ties go to even.
    pub fn from_f32(value: f32) -> Self {
        let steps = value.abs() / Self::SUBNORMAL_STEP;
        let magnitude = if value.is_nan() {
            0x7E00
        } else if steps < Self::SMALLEST_NORMAL.into() {
            steps.round_ties_even() as u16
        } else {
            round_off(value.abs().min(65536.0).to_bits() - Self::REBIAS, 13)
        };
        Self((u16::from(value.is_sign_negative()) << 15) | magnitude)
    }
}

impl From<F16> for f32 {
    fn from(value: F16) -> Self {
        let magnitude = match value.0 & 0x7FFF {
            bits @ ..F16::SMALLEST_NORMAL => f32::from(bits) * F16::SUBNORMAL_STEP,
            bits @ ..F16::INFINITY => f32::from_bits((u32::from(bits) << 13) + F16::REBIAS),
            F16::INFINITY => f32::INFINITY,
            _ => f32::NAN,
        };
        if value.0 >> 15 == 1 { -magnitude } else { magnitude }
    }
}

impl Bf16 {
    /// The nearest value; ties go to even.
    pub fn from_f32(value: f32) -> Self {
        Self(if value.is_nan() { 0x7FC0 } else { round_off(value.to_bits(), 16) })
    }
}

impl From<Bf16> for f32 {
    fn from(value: Bf16) -> Self {
        f32::from_bits(u32::from(value.0) << 16)
    }
}
