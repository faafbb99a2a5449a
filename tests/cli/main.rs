//! The command line as its users meet it: every test runs the real binary against a real server.

#[path = "../support/mod.rs"]
mod support;

mod agent_tests;
mod agents;
mod approvals;
mod audit;
mod channels;
mod connection;
mod cookbook;
mod demo;
mod executions;
mod failover;
mod hook;
mod mcp;
mod prices;
mod replay;
mod runs;
mod search;
mod shell;
mod subjects;
mod suggest;
mod wrap;
