//! Tests of the safe crate. Those in `on_ranks!` run as real processes.

mod checkpoints;
mod collectives;
mod joining;
mod lifetimes;
mod muon;
mod optimizers;
mod pipelines;
mod recovery;
mod reducers;
mod replicas;
mod sharding;
mod support;
mod tables;
mod tensors;
