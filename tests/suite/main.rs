//! One binary, so that the tests share a cluster. Each has a database of its own.

mod command_line;
mod delivery;
mod dispatchers;
mod endpoints;
mod events;
mod network;
mod outcomes;
mod replay;
mod roles;
mod sharing;
