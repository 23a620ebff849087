use std::time::Duration;

use gradwire::ErrorKind::{Argument, Mismatch, State};
use gradwire::Reduction::{Max, Mean, Min, Sum};
use gradwire::{Bf16, Bool, F16, SparseTensor, Tensor};

use crate::support::{assert_fails, on_ranks, vector};

on_ranks! {
    fn every_element_type_is_reduced(context: 3) {
        let (world, rank) = (context.world(), context.rank());
        macro_rules! check {
            ($($type:ty),*) => {$(
                for (reduction, expected) in [(Sum, [6, 15]), (Min, [1, 4]), (Max, [3, 6])] {
                    let mut values = [(rank + 1) as $type, (6 - rank) as $type];
                    world.all_reduce(&mut values, reduction)?;
                    assert_eq!(values, expected.map(|value: u8| value as $type));
                }
            )*};
        }
        check!(f64, f32, i8, i16, i32, i64, u8, u16, u32, u64);
        let mut halves = vec![F16::from_f32(rank as f32 + 0.5)];
        let mut brains = [Bf16::from_f32(rank as f32 + 0.5)];
        let mut truths = [rank == 1, false].map(Bool::from);
        world.all_reduce(&mut halves, Sum)?;
        world.all_reduce(&mut brains[..], Sum)?;
        world.all_reduce(&mut truths, Sum)?;
        assert_eq!((f32::from(halves[0]), f32::from(brains[0])), (4.5, 4.5));
        assert_eq!(truths.map(bool::from), [true, false]);
    }

    fn large_private_and_shared_tensors_are_reduced(context: 2) {
        for mut tensor in [Tensor::zeros(&[300, 1001])?, Tensor::shared(&context, &[300, 1001])?] {
            tensor.iter_mut().zip(0..).for_each(|(it, i)| *it = (i + 2 * context.rank()) as f32);
            context.world().all_reduce(&mut tensor, Mean)?;
            let tensor = context.world().start_all_reduce(tensor, Sum)?.wait()?;
            assert!(tensor.iter().zip(0..).all(|(&it, i)| it == (2 * i + 2) as f32));
        }
        let counters = context.counters()?;
        assert!(counters.collectives >= 4 && counters.bytes_sent >= 4 * 300 * 1001 * 2);
        assert!(counters.bytes_received >= 4 * 300 * 1001 * 2);
    }

    fn parts_may_be_equal_or_counted(context: 2) {
        let (world, rank) = (context.world(), context.rank());
        let mine = [1, 2, 3, 4].map(|value| value * [1i32, 10][rank]);
        for counts in [None, Some(&[1, 3][..])] {
            let cut = counts.map_or(2, |counts| counts[0]);
            let part = [0..cut, cut..4][rank].clone();
            let mut sum = vec![0; part.len()];
            world.reduce_scatter(&mine, &mut sum, Sum, counts)?;
            assert_eq!(sum, [11, 22, 33, 44][part.clone()]);
            let mut all = [0; 4];
            world.all_gather(&sum, &mut all, counts)?;
            assert_eq!(all, [11, 22, 33, 44]);

            let zeros = Tensor::zeros(&[part.len()])?;
            let (input, max) = world.start_reduce_scatter(vector(&mine), zeros, Max, counts)?.wait()?;
            let (_, all) = world.start_all_gather(max, input, counts)?.wait()?;
            assert_eq!(all[..], [10, 20, 30, 40]);
        }
        let mut swapped = [0; 4];
        world.all_to_all(&mine, &mut swapped, None, None)?;
        assert_eq!(swapped, [[1, 2, 10, 20], [3, 4, 30, 40]][rank]);
        let (sent, received) = ([1, 3], [[1, 1], [3, 3]][rank]);
        let output = Tensor::zeros(&[2 * received[0]])?;
        let request = world.start_all_to_all(vector(&mine), output, Some(&sent), Some(&received))?;
        assert_eq!(request.wait()?.1[..], *[&[1, 10][..], &[2, 3, 4, 20, 30, 40]][rank]);

        let mut copy = mine;
        world.broadcast(&mut copy, 1)?;
        assert_eq!(copy, [10, 20, 30, 40]);
        assert_eq!(world.start_broadcast(vector(&mine), 0)?.wait()?[..], [1, 2, 3, 4]);
    }

    fn sparse_tensors_get_merged_rows(context: 2) {
        let rows = || {
            let indices = [vec![7, 2, 7], vec![2]][context.rank()].clone();
            let values = indices.iter().flat_map(|&row| [1.0, row as f32]).collect();
            let values = Tensor::from_vec(values, &[indices.len(), 2])?;
            SparseTensor::from_rows(indices, values, 10)
        };
        let mut summed = rows()?;
        context.world().all_reduce(&mut summed, Sum)?;
        assert_eq!((summed.indices(), summed.values()), (&[2, 7][..], &[2.0, 4.0, 2.0, 14.0][..]));
        let mean = context.world().start_all_reduce(rows()?, Mean)?.wait()?;
        assert_eq!((mean.indices(), mean.values()), (&[2, 7][..], &[1.0, 2.0, 1.0, 7.0][..]));
    }

    fn a_request_can_be_polled(context: 2) {
        let (world, other) = (context.world(), context.world().split(Some(0), 0)?.unwrap());
        if context.rank() == 1 {
            other.barrier()?;
        }
        let request = world.start_barrier()?;
        if context.rank() == 0 {
            assert!(!request.done()? && !request.wait_timeout(Duration::from_millis(5))?);
            other.barrier()?;
        }
        assert!(request.wait_timeout(Duration::MAX)? && request.done()?);
        request.wait()?;
    }

    fn bad_calls_name_their_cause(context: 2) {
        let world = context.world();
        assert_fails(world.all_gather(&[0u8], &mut [0; 2], Some(&[1])), Argument, "1 counts for 2");
        assert_fails(world.all_to_all(&[0u8], &mut [0], Some(&[1, 0]), Some(&[])), Argument, "0 counts");
        assert_fails(world.all_gather(&[0u8], &mut [0; 3], None), Argument, "3");
        assert_fails(world.broadcast(&mut [0u8], 1 << 32), Argument, "root is 4294967296");
        assert_fails(world.split(Some(usize::MAX), 0), Argument, "color");
        let mut unequal = vec![0u8; 1 + context.rank()];
        assert_fails(world.all_reduce(&mut unequal, Sum), Mismatch, "disagree");
    }

    fn groups_split_and_close(context: 4) {
        let (world, rank) = (context.world(), context.rank());
        let part = world.split((rank != 1).then_some(5), -(rank as i32))?;
        assert_eq!(part.as_ref().map(|part| part.rank()), [Some(2), None, Some(1), Some(0)][rank]);
        if let Some(part) = part {
            assert_eq!((part.size(), part.job_rank(0)?), (3, 3));
            part.close()?;
            assert_fails(part.barrier(), State, "closed");
        }
        let (pipeline, replicas) = world.grid(2)?;
        assert_eq!((pipeline.rank(), replicas.rank()), (rank % 2, rank / 2));
        context.close()?;
    }
}
