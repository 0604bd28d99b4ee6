//! A process's place in an MPI job, as its launcher describes it in the environment.

use serde::{Deserialize, Serialize};

/// Each launcher's variables for the rank, the job's size, and the rank on this machine. Slurm comes last, because the
/// ranks that `mpirun` starts inside a Slurm job all inherit one rank of Slurm's.
const LAUNCHERS: [[&str; 3]; 5] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"],
    ["PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID"],
    ["SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u32,
    /// How many ranks the job has, if the launcher says.
    pub size: Option<u32>,
    /// The number among the ranks on the same machine.
    pub local: u32,
}

impl Rank {
    /// `None` outside a job.
    pub fn own() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok()?.trim().parse().ok())
    }

    fn from_variables(number: impl Fn(&str) -> Option<u32>) -> Option<Self> {
        // A batch script has a rank too, but only `srun` makes a step.
        let is_batch_script = number("SLURM_JOB_ID").is_some() && number("SLURM_STEP_ID").is_none();
        let launchers = &LAUNCHERS[..LAUNCHERS.len() - usize::from(is_batch_script)];
        launchers.iter().find_map(|&[rank, size, local]| {
            let rank = number(rank)?;
            // PALS and `srun` may set PMI's rank, and `srun` that of PALS, but each only its own local one.
            let local = [local, "PALS_LOCAL_RANKID", "SLURM_LOCALID"].into_iter().find_map(&number).unwrap_or(rank);
            let is_slurms =
                !is_batch_script && number("SLURM_PROCID") == Some(rank) && number("PALS_LOCAL_RANKID").is_none();
            Some(Self { rank, size: number(size).or_else(|| number("SLURM_NTASKS").filter(|_| is_slurms)), local })
        })
    }

    /// Whether the job may have other ranks.
    pub fn has_company(self) -> bool {
        self.rank > 0 || self.size.is_none_or(|size| size > 1)
    }
}

/// Keeps `ranks` sorted, with each once.
pub fn add_ranks(ranks: &mut Vec<u32>, more: &[u32]) {
    ranks.extend(more);
    ranks.sort_unstable();
    ranks.dedup();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(variables: &[(&str, u32)]) -> Option<(u32, Option<u32>, u32)> {
        let number = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1);
        Rank::from_variables(number).map(|it| (it.rank, it.size, it.local))
    }

    const BATCH: [(&str, u32); 4] =
        [("SLURM_JOB_ID", 9), ("SLURM_PROCID", 0), ("SLURM_NTASKS", 8), ("SLURM_LOCALID", 0)];

    #[test]
    fn a_batch_script_is_no_rank() {
        assert_eq!(rank(&BATCH), None);
    }

    #[test]
    fn mpirun_wins_against_the_slurm_job_around_it() {
        let own = [("SLURM_STEP_ID", 0), ("PMI_RANK", 6), ("PMI_SIZE", 8), ("MPI_LOCALRANKID", 2)];
        assert_eq!(rank(&[&BATCH[..], &own].concat()), Some((6, Some(8), 2)));
    }

    #[test]
    fn pals_gives_the_ranks_with_or_without_pmi() {
        let pals = [("PALS_RANKID", 5), ("PALS_LOCAL_RANKID", 1)];
        assert_eq!(rank(&pals), Some((5, None, 1)));
        assert_eq!(rank(&[&BATCH[..], &pals, &[("PMI_RANK", 5), ("PMI_SIZE", 6)]].concat()), Some((5, Some(6), 1)));
        let srun = [("SLURM_STEP_ID", 0), ("PALS_RANKID", 0)];
        assert_eq!(rank(&[&BATCH[..], &srun].concat()), Some((0, Some(8), 0)));
    }

    #[test]
    fn srun_gives_the_local_rank_that_pmi_lacks() {
        let step = [("SLURM_JOB_ID", 9), ("SLURM_STEP_ID", 0), ("SLURM_PROCID", 5), ("SLURM_LOCALID", 1)];
        assert_eq!(rank(&step), Some((5, None, 1)));
        assert_eq!(rank(&[&step[..], &[("PMI_RANK", 5), ("PMI_SIZE", 8)]].concat()), Some((5, Some(8), 1)));
    }
}
