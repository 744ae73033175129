//! What users install, installed as they would: the chart, its policy, the packages and the unit.

mod chart;
mod packages;
mod policy;
mod registration;
mod support;
