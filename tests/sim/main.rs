//! The real operations, on ports that live in memory. It needs no root, Docker or cloud SDK.

// The ports, and the means to run commands on them.
mod cases;
mod checks;
mod cloud;
mod commands;
mod laptop;
mod process;
mod ssh;
mod world;

mod deadlines;
mod faults;
mod job;
mod life;
mod moves;
mod planner;
mod policies;
mod races;
