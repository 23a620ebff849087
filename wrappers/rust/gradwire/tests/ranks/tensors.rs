use gradwire::ErrorKind::Argument;
use gradwire::{AnyTensor, Bf16, DType, F16, Result, SparseTensor, Tensor};

use crate::support::{assert_fails, vector};

#[test]
fn a_vector_is_taken_over_with_no_copy() -> Result<()> {
    let values = vec![1u16, 2, 3, 4, 5, 6];
    let address = values.as_ptr();
    let mut tensor = Tensor::from_vec(values, &[2, 3])?;
    let copy = tensor.try_clone()?;
    tensor[0] = 9;
    assert_eq!((tensor.as_ptr(), tensor.shape()), (address, &[2, 3][..]));
    assert_eq!((&copy[..], copy.shape()), (&[1, 2, 3, 4, 5, 6][..], &[2, 3][..]));
    Ok(())
}

#[test]
fn scalars_and_empty_tensors_have_slices() -> Result<()> {
    assert_eq!(Tensor::<f64>::zeros(&[])?[..], [0.0]);
    assert!(Tensor::<f64>::zeros(&[3, 0])?.try_clone()?.is_empty());
    assert!(Tensor::<i8>::from_vec(Vec::new(), &[0])?.is_empty());
    let table = SparseTensor::<f32>::empty(&[5, 2])?.try_clone()?;
    assert!(table.indices().is_empty() && table.values().is_empty());
    Ok(())
}

#[test]
fn a_shape_must_fit_the_memory() {
    assert_fails(Tensor::from_vec(vec![0u8; 5], &[2, 3]), Argument, "5 elements do not make");
    // The product of these wraps around to 0.
    assert_fails(Tensor::<u8>::from_vec(Vec::new(), &[1 << 32, 1 << 32]), Argument, "0 elements");
    assert_fails(Tensor::<u8>::zeros(&[usize::MAX]), Argument, "out of range");
    assert_fails(Tensor::from_vec(vec![0u8], &[1; 17]), Argument, "dimensions");
    assert_fails(SparseTensor::from_rows(vec![0], vector(&[1.0, 2.0]), 4), Argument, "not 1 rows");
}

#[test]
fn a_tensor_is_read_only_as_what_it_is() -> Result<()> {
    let rows = SparseTensor::from_rows(vec![3, 1], Tensor::from_vec(vec![1i32, 2], &[2, 1])?, 4)?;
    let any = AnyTensor::from(rows).try_clone()?;
    assert_eq!((any.dtype(), any.shape(), any.is_sparse()), (DType::Int32, &[4, 1][..], true));
    assert_eq!(any.sparse::<i32>()?.indices(), [3, 1]);
    assert_eq!(any.sparse::<i32>()?.values(), [1, 2]);
    assert_fails(any.sparse::<i64>(), Argument, "sparse Int32 [4, 1], not sparse Int64");
    assert_fails(Tensor::<i32>::try_from(any), Argument, "not dense Int32");
    Ok(())
}

/// Each finite value, against the format's definition, and what lies at and around each midpoint.
fn check_format(fraction_bits: u32, widen: fn(u16) -> f32, narrow: fn(f32) -> u16) {
    let top_exponent = 0x7FFF >> fraction_bits;
    let value = |bits: u16| {
        let (exponent, fraction) = (bits >> fraction_bits, bits % (1 << fraction_bits));
        let significand = fraction + (u16::from(exponent > 0) << fraction_bits);
        let power = i32::from(exponent.max(1)) - i32::from(top_exponent / 2) - fraction_bits as i32;
        f64::from(significand) * 2f64.powi(power)
    };
    let infinity = top_exponent << fraction_bits;
    for bits in 0..infinity {
        let exact = value(bits) as f32;
        assert_eq!((widen(bits), widen(bits | 0x8000)), (exact, -exact));
        assert_eq!((narrow(exact), narrow(-exact)), (bits, bits | 0x8000));
        let middle = (((value(bits) + value(bits + 1)) / 2.0) as f32).to_bits();
        let rounded = [middle - 1, middle, middle + 1].map(|near| narrow(f32::from_bits(near)));
        assert_eq!(rounded, [bits, bits + bits % 2, bits + 1]);
    }
    assert_eq!([f32::MAX, f32::INFINITY].map(narrow), [infinity; 2]);
    assert_eq!(widen(infinity), f32::INFINITY);
    for nan in [0x7F80_0001, 0xFFFF_FFFF] {
        assert!(widen(narrow(f32::from_bits(nan))).is_nan());
    }
}

#[test]
fn every_16_bit_value_converts_and_rounds_to_even() {
    check_format(10, |bits| F16(bits).into(), |value| F16::from_f32(value).0);
    check_format(7, |bits| Bf16(bits).into(), |value| Bf16::from_f32(value).0);
}
