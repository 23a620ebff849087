//! What the compiler cannot check. tests/refused has what it can.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, thread};

use gradwire::ErrorKind::{Aborted, Peer, State};
use gradwire::Reduction::Sum;
use gradwire::{
    Channel, Checkpoint, Flags, Gradient, Message, Optimizer, Parameters, Reducer, Rule, Tensor,
};

use crate::support::{assert_fails, leave, on_ranks, vector};

/// A length that nothing else has, and too much for a send to complete unread.
const WATCHED: usize = 3_000_017;
static FREED: AtomicUsize = AtomicUsize::new(0);

/// Counts the blocks of that length that are freed.
struct Watcher;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Watcher {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        FREED.fetch_add((layout.size() == WATCHED).into(), SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watcher = Watcher;

fn watched(value: u8) -> Tensor<u8> {
    Tensor::from_vec(vec![value; WATCHED], &[WATCHED]).unwrap()
}

on_ranks! {
    fn a_vector_is_freed_once_whether_taken_or_refused(_context: 1) {
        drop(watched(0));
        assert!(Tensor::from_vec(vec![0u8; WATCHED], &[1]).is_err());
        assert!(Tensor::from_vec(vec![0u8; WATCHED], &[&[WATCHED][..], &[1; 16]].concat()).is_err());
        assert_eq!(FREED.load(SeqCst), 3);
    }

    fn memory_outlives_a_request_that_is_forgotten_or_dropped(context: 2) {
        let (world, other) = (context.world(), context.world().split(Some(0), 0)?.unwrap());
        if context.rank() == 0 {
            mem::forget(world.start_all_reduce(watched(1), Sum)?);
            drop(world.start_all_reduce(watched(2), Sum)?);
            assert_eq!(FREED.load(SeqCst), 0);
            other.barrier()?;
            world.barrier()?;
            assert_eq!(FREED.load(SeqCst), 1);
        } else {
            other.barrier()?;
            for expected in [11, 12] {
                let mut values = watched(10);
                world.all_reduce(&mut values, Sum)?;
                assert!(*values == *watched(expected));
            }
            world.barrier()?;
        }
    }

    fn a_send_outlives_its_message_request_and_channel(context: 2) {
        let mut channel = Channel::new(context.world(), 1 - context.rank(), "late")?;
        if context.rank() == 0 {
            let mut message = Message::new()?;
            message.add(watched(5), Flags::NONE)?;
            drop((channel.start_send(&message)?, message, channel));
            assert_eq!(FREED.load(SeqCst), 0);
            context.world().barrier()?;
        } else {
            context.world().barrier()?;
            assert!(**channel.receive(None)?.dense::<u8>(0)? == *watched(5));
        }
        context.world().barrier()?;
    }

    fn handles_move_between_threads_and_outlive_their_parents(context: 2) {
        let mut parameters = Parameters::new(context.world())?;
        let key = parameters.add("weight", vector(&[0.0f32]))?;
        parameters.commit()?;
        let (mut reducer, mut optimizer) = (Reducer::new(&parameters)?, Optimizer::new(&parameters)?);
        optimizer.add_group(&parameters, Rule::Sgd.defaults().learning_rate(1.0))?;
        let mut checkpoint = Checkpoint::new(context.world())?;
        checkpoint.add_parameters(&mut parameters, "")?.add_optimizer(&mut optimizer, "state.")?;
        mem::forget(checkpoint);
        let gradient = [context.rank() as f32];
        drop(context);
        let reducing = move || reducer.submit([Gradient::dense(key, &gradient)]).and(reducer.finish());
        thread::spawn(reducing).join().unwrap()?;
        optimizer.step(&mut parameters)?;
        drop(optimizer);
        assert_eq!(parameters[key], [-0.5]);
    }

    fn a_second_thread_is_refused_but_may_abort(context: 2) {
        let (world, other) = (context.world(), context.world().split(Some(0), 0)?.unwrap());
        if context.rank() == 0 {
            // Rank 1 never comes, so whichever thread gets in stays until the other aborts.
            let enter = || world.barrier().inspect_err(|_| world.abort("a\0b").unwrap());
            let mut errors = thread::scope(|scope| [scope.spawn(enter), scope.spawn(enter)].map(|it| it.join().unwrap()));
            errors.sort_by_key(|error| error.as_ref().unwrap_err().kind() == Aborted);
            let [refused, aborted] = errors;
            assert_fails(refused, State, "another thread");
            assert_fails(aborted, Aborted, "a\\0b");
        }
        other.barrier()?;
    }

    fn dropping_a_reducer_that_is_finishing_does_not_wait_for_other_ranks(context: 2) {
        let other = context.world().split(Some(0), 0)?.unwrap();
        let mut parameters = Parameters::new(&other)?;
        let key = parameters.add("weight", vector(&[0.0f32]))?;
        parameters.commit()?;
        let mut reducer = Reducer::new(&parameters)?;
        context.world().barrier()?;
        if context.rank() == 0 {
            reducer.start_finish()?;
            drop(reducer);
            context.world().barrier()?;
        } else {
            context.world().barrier()?;
            assert_fails(reducer.finish(), Aborted, "dropped in the middle of a window");
            assert_fails(reducer.buffer(&parameters, key), State, "in flight");
            assert!(reducer.clear().is_err() && reducer.wait(Some(Duration::ZERO))?);
            assert_fails(reducer.buffer(&parameters, key), State, "in flight");
        }
    }

    fn after_a_failure_no_slice_leads_to_memory_that_other_ranks_can_write(context: 2) {
        let mut tensor = Tensor::<f32>::shared(&context, &[100])?;
        let mut parameters = Parameters::new(context.world())?;
        let key = parameters.add("weight", Tensor::<f32>::shared(&context, &[100])?)?;
        parameters.commit()?;
        let _reducer = Reducer::new(&parameters)?;
        let mut optimizer = Optimizer::builder().shard(true).build(&parameters)?;
        optimizer.add_group(&parameters, Rule::Sgd)?;
        if context.rank() == 1 {
            leave();
        }
        parameters[key].fill(3.0);
        let addresses = (tensor.as_ptr(), parameters[key].as_ptr());
        assert!(context.world().broadcast(&mut tensor, 2).is_err());
        assert_eq!(tensor.as_ptr(), addresses.0);

        assert_fails(optimizer.step(&mut parameters), Peer, "rank 1");
        assert_fails(context.world().all_reduce(&mut tensor, Sum), Peer, "rank 1");
        assert!(tensor.as_ptr() != addresses.0 && parameters[key].as_ptr() != addresses.1);
        assert_eq!((tensor.len(), &parameters[key]), (100, &[3.0; 100][..]));
        let mut checkpoint = Checkpoint::new(context.world())?;
        assert_fails(checkpoint.add_parameters(&mut parameters, ""), Peer, "rank 1");
    }
}
