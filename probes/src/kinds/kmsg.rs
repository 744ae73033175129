use nodegate_core::model::{GoDuration, Outcome, Reason};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::internal::check::values::Pattern;
use crate::internal::check::{Context, Grant, KeyProblem, KeyUse, Kind, Prefilter, Privilege};
use crate::internal::node::kernel_log::{KernelLog, LineEffect};

const CLEAN: Reason = Reason::pass("KernelLogClean", "No line has matched in this boot, or since `nodegate reset`.");
const MATCHED: Reason = Reason::fail("KernelLogMatched", "A line has matched. The message quotes the first.");

/// Passes until a line of the kernel's log matches. It then fails for the rest of the boot, across restarts of the
/// agent and after the kernel has dropped the line, or until `nodegate reset NODE PROBE`. Lines that root writes to
/// `/dev/kmsg` count too, which is the way to try a pattern out. It needs `CAP_SYSLOG` and that device: the host's,
/// or the agent's own if the host's root has none. Woken by a matching line.
#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kmsg {
    /// A regular expression that may match anywhere in a line, as `dmesg -t` shows it. Many lines quote a process's
    /// name, which any pod can choose, so start it with `^` where you can.
    pub pattern: Pattern,
    /// When the probe first runs on a Node, older lines than this don't count. By default, and in every later boot,
    /// the whole boot does.
    pub lookback: Option<GoDuration>,
}

impl Kind for Kmsg {
    const NAME: &'static str = "kmsg";
    const REASONS: &'static [Reason] = &[CLEAN, MATCHED];
    const KEYS: &'static [(&'static str, KeyUse)] = &[("pattern", KeyUse::Plain), ("lookback", KeyUse::Plain)];
    const REMEMBERS: bool = true;
    const PRIVILEGES: &'static [Grant] = &[Privilege::Privileged.always()];

    fn subject(&self) -> String {
        "the kernel log".into()
    }

    fn problems(&self) -> Vec<KeyProblem> {
        let help = "write a part of the line to look for";
        let problem = || KeyProblem::new(Some("pattern"), "this pattern fits every line", help);
        Vec::from_iter(self.pattern.fits_everything().then(problem))
    }

    async fn check(&self, cx: &Context) -> Outcome {
        let (pattern, filter) = (self.pattern.clone(), Prefilter::new(self.pattern.as_str()));
        let classify = move |line: &str| {
            if filter.may_match(line) && pattern.is_match(line) {
                LineEffect::Hold(line.into())
            } else {
                LineEffect::Nothing
            }
        };
        let log = KernelLog::of(cx, self.pattern.as_str(), self.lookback.map(|lookback| lookback.0), classify);
        let read = log.catch_up(cx).await;
        log.remember(match (log.held(), read) {
            (Some(line), _) => MATCHED
                .because(format!("the kernel logged \"{line}\": after the repair, reboot or run `nodegate reset`")),
            (None, Ok(())) => CLEAN.because(format!("no line of the kernel log matches `{}`", self.pattern)),
            (None, Err(outcome)) => outcome,
        })
    }
}
