//! `--help`: the commands in groups, each with an example.

use clap::{Command, CommandFactory};

use super::Cli;

/// Each group's heading, and an example for each of its commands. An example begins with the command's name.
const GROUPS: [(&str, &[&str]); 7] = [
    (
        "Every day",
        &[
            "run --gpus L4:1 --down --sync . --get out -- python train.py",
            "start lab --gpus L4:1 --plugins slurm,mpi --budget 20",
            "listclusters",
            "ssh node001",
            "jobs",
            "logs 12 -f",
            "top",
            "get out/model.pt .",
            "cost --since 30d",
            "stop lab",
            "terminate lab",
        ],
    ),
    (
        "Jobs, files and logins",
        &[
            "results 12 --from out/{task}/metrics.json --sort loss",
            "rerun 12 --failed",
            "cancel 12",
            "events",
            "put data.csv data/",
            "sync . --delete",
            "exec -- nvidia-smi",
            "forward 6006",
            "ssh-config",
            "sshmaster -- mpirun ./program",
            "sshnode node002",
            "sshinstance i-0123456789abcdef0",
        ],
    ),
    (
        "Size and health",
        &[
            "resize 5",
            "addnode -n 2",
            "removenode node003",
            "watch --max-nodes 9",
            "health",
            "restart",
            "interrupt node001 --notice 20s",
            "runplugin python",
            "loadbalance -m 9",
        ],
    ),
    ("Money", &["limits --budget 40 --idle-timeout 30m", "leftovers --all-regions", "spothistory --gpus L4"]),
    (
        "Volumes and images",
        &[
            "createvolume --name data 100GB us-east-1a",
            "listvolumes",
            "resizevolume data 200GB",
            "removevolume data",
            "bake slurmcluster",
            "ebsimage master my-image",
            "listimages",
            "removeimage my-image",
        ],
    ),
    (
        "Setting up",
        &[
            "init",
            "show smallcluster",
            "listplugins python",
            "doctor",
            "selftest",
            "iam-policy",
            "import ~/.starcluster/config -o gcluster.toml",
            "completions bash",
            "manpages ~/.local/share/man/man1",
        ],
    ),
    (
        "Your cloud account",
        &[
            "listinstances",
            "listspots",
            "listregions",
            "listzones -r eu-west-1",
            "listpublic",
            "showconsole i-0123456789abcdef0",
            "listkeypairs",
            "createkey mine -o ~/.ssh/mine",
            "removekey mine",
        ],
    ),
];

const ADVICE: &str =
    "`gcluster COMMAND --help` has its flags. With --local, `start` and `run` use Docker, for free.";

pub fn command() -> Command {
    let (mut cli, mut list) = (Cli::command(), String::new());
    let [heading, literal] = [*cli.get_styles().get_header(), *cli.get_styles().get_literal()];
    for (title, examples) in GROUPS {
        list += &format!("{heading}{title}:{heading:#}\n");
        for example in examples {
            let name = example.split(' ').next().unwrap_or_default();
            cli = cli.mut_subcommand(name, |command| {
                // Those of two or three letters are in each command's own help.
                let aliases =
                    command.get_visible_aliases().filter(|it| it.len() > 3 && *it != "eimg" || *it == "up");
                let names = Vec::from_iter([name].into_iter().chain(aliases.take(1))).join(", ");
                let about = command.get_about().map(ToString::to_string).unwrap_or_default();
                list += &format!("  {literal}{names:21}{literal:#}{about}\n  {:23}gcluster {example}\n", "");
                let all = Vec::from_iter(command.get_visible_aliases()).join(", ");
                let all =
                    if all.is_empty() { all } else { format!("\n\n{heading}Other names:{heading:#} {all}") };
                command.after_help(format!("{heading}Example:{heading:#}\n  gcluster {example}{all}"))
            });
        }
        list.push('\n');
    }
    let options = format!("{heading}Options:{heading:#}\n{{options}}");
    cli.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{options}\n\n{ADVICE}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_is_in_one_group_and_its_example_parses() {
        let mut shown = Vec::new();
        for example in GROUPS.iter().flat_map(|(_, examples)| *examples) {
            let parsed = command().try_get_matches_from(["gcluster"].into_iter().chain(example.split(' ')));
            shown.push(
                parsed
                    .unwrap_or_else(|error| panic!("{example}: {error}"))
                    .subcommand_name()
                    .unwrap()
                    .to_owned(),
            );
        }
        let cli = Cli::command();
        let listed = cli.get_subcommands().filter(|it| !it.is_hide_set());
        let mut all = Vec::from_iter(listed.map(|it| it.get_name().to_owned()));
        shown.sort();
        all.sort();
        assert_eq!(shown, all);
    }
}
