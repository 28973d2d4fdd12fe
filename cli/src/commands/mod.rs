//! One module for each command, with its flags and what it prints.

pub(crate) mod broker;
pub(crate) mod consume;
pub(crate) mod group;
pub(crate) mod lag;
pub(crate) mod produce;
pub(crate) mod topic;
