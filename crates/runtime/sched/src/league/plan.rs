//! Chooses how many teams there are, and how they share the threads.

use crate::survey::{Forks, Survey};

/// Teams run side by side only where that keeps this many tenths of the threads busy.
const LEAST_USE: u64 = 9;

/// What a `teams` construct and the ICVs ask for.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    /// None if it is for the runtime to choose.
    pub teams: Option<u32>,
    pub most_teams: u32,
    pub thread_limit: u32,
    /// For all teams together.
    pub threads: u32,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Plan {
    pub teams: u32,
    /// How many run at once.
    pub width: u32,
    /// The default size of a parallel region. It is the same in all teams, as it is on a GPU.
    pub threads: u32,
}

impl Wish {
    /// `usual_teams` is the number for a region that gains nothing from more.
    pub fn plan(self, survey: Survey, usual_teams: u32) -> Plan {
        // A size that the program has named is kept, and fewer teams run at once.
        let named = match survey.forks {
            Forks::None => Some(1),
            Forks::WithoutClause => Some(self.thread_limit).filter(|&limit| limit <= self.threads),
            Forks::AtMost(threads) => Some(threads.min(self.thread_limit)),
            Forks::Computed => Some(self.thread_limit),
        };
        let room = (self.threads / named.unwrap_or(1).max(1)).max(1);
        let gains = survey.divides_work && !survey.forks_once && room > 1;
        let teams = self.teams.unwrap_or(if gains { room.min(self.most_teams) } else { usual_teams });
        let keeps_busy = |&width: &u32| {
            let (used, rounds) = (u64::from(teams) * u64::from(self.threads / width), u64::from(teams.div_ceil(width)));
            named.is_some() || 10 * used >= LEAST_USE * rounds * u64::from(self.threads)
        };
        let width = (2..=room.min(teams)).rev().find(keeps_busy).unwrap_or(1);
        Plan { teams, width, threads: self.threads / width }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::UNLIMITED;

    fn plan(teams: Option<u32>, thread_limit: u32, threads: u32, forks: Forks, forks_once: bool) -> [u32; 3] {
        let survey = Survey { divides_work: true, forks, forks_once, ..Survey::default() };
        let plan = Wish { teams, most_teams: UNLIMITED, thread_limit, threads }.plan(survey, 1);
        [plan.teams, plan.width, plan.threads]
    }

    #[test]
    fn only_a_region_that_gains_from_it_gets_a_team_for_each_thread() {
        assert_eq!(plan(None, UNLIMITED, 256, Forks::None, false), [256, 256, 1]);
        assert_eq!(plan(None, UNLIMITED, 256, Forks::WithoutClause, false), [256, 256, 1]);
        assert_eq!(plan(None, UNLIMITED, 256, Forks::WithoutClause, true), [1, 1, 256]);
        assert_eq!(plan(None, 32, 256, Forks::WithoutClause, false), [8, 8, 32]);
        assert_eq!(plan(None, UNLIMITED, 256, Forks::Computed, false), [1, 1, 256]);
    }

    #[test]
    fn teams_that_could_use_idle_threads_do_not_leave_many() {
        assert_eq!(plan(Some(3), UNLIMITED, 2, Forks::None, false), [3, 2, 1]);
        assert_eq!(plan(Some(3), UNLIMITED, 2, Forks::WithoutClause, true), [3, 1, 2]);
        assert_eq!(plan(Some(3), UNLIMITED, 256, Forks::WithoutClause, true), [3, 3, 85]);
    }

    #[test]
    fn teams_together_never_have_more_threads_than_one_would() {
        for (teams, threads, asked) in (1..40).flat_map(|a| (1..40).flat_map(move |b| (1..50).map(move |c| (a, b, c))))
        {
            let [_, width, each] = plan(Some(teams), UNLIMITED, threads, Forks::AtMost(asked), false);
            assert!(width * each.max(asked) <= threads.max(asked) && (1..=teams).contains(&width));
        }
    }
}
