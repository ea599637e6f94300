//! Begins and ends the conversation between the driver in the rank and the driver in this process.

use std::time::{Duration, Instant};

use rankscope_debug::Refusal;

use crate::alarm::wake;
use crate::driver::Status;
use crate::gpus::Gpus;

/// Our side tries to reach the rank's as it starts, and then only every half second. Until shortly
/// before its second try, it is safe and faster to start it anew.
const BEFORE_SECOND_TRY: Duration = Duration::from_millis(400);
/// For the rank's side to listen, once it has started.
const TIME_TO_LISTEN: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Connection {
    None,
    /// Our side has started, and the rank's has not. We look for it until then.
    Early(Instant),
    /// The rank's side has started, and ours is to start then.
    Due(Instant),
    /// The driver's threads have to run until it is made, or has ended.
    Attaching,
    Made,
    Ending,
}

fn refused(status: Status) -> Refusal {
    Refusal::because(format!("the driver refuses: {status}"))
}

impl Connection {
    /// `is_late` if the rank had started the driver, and has now called the function that attaches.
    pub fn begin(gpus: &Gpus, is_late: bool) -> Result<Self, Refusal> {
        if is_late {
            gpus.program.refusal().map_or(Ok(()), |status| Err(refused(status)))?;
            return Ok(Self::Due(Instant::now() + TIME_TO_LISTEN));
        }
        // A rank that listens waits for us for ever, so a refusal has to come first.
        gpus.driver.initialize(wake).map_err(refused)?;
        gpus.program.listen(true).map_err(Refusal::Because)?;
        Ok(if gpus.program.may_start_anew() {
            Self::Early(Instant::now() + BEFORE_SECOND_TRY)
        } else {
            Self::Made
        })
    }

    pub fn is_timed(self) -> bool {
        matches!(self, Self::Early(_) | Self::Due(_))
    }

    /// Does what is due by now.
    pub fn advance(self, gpus: &Gpus, is_late: bool) -> Result<Self, Refusal> {
        let (Gpus { driver, program, .. }, now) = (gpus, Instant::now());
        Ok(match self {
            Self::Early(end) if now >= end => Self::Made,
            Self::Early(_) if program.has_started() => {
                driver.finalize();
                Self::Due(now + TIME_TO_LISTEN)
            }
            Self::Due(start) if now >= start => {
                driver.initialize(wake).map_err(refused)?;
                if is_late {
                    driver.begin_attaching().map_err(refused)?;
                }
                if is_late && program.must_run() != 0 { Self::Attaching } else { Self::made(gpus) }
            }
            other => other,
        })
    }

    pub fn made(gpus: &Gpus) -> Self {
        let _ = gpus.program.listen(true);
        Self::Made
    }

    /// After the rank has called the function that detaches.
    pub fn end(gpus: &mut Gpus) -> Self {
        let must_run = gpus.program.must_run();
        let is_cleaning = must_run != 0 && gpus.driver.clean_up(must_run).is_ok();
        gpus.program.forget_us();
        gpus.resume();
        if is_cleaning { Self::Ending } else { Self::ended(gpus) }
    }

    pub fn ended(gpus: &Gpus) -> Self {
        let _ = gpus.program.listen(false);
        Self::None
    }
}
