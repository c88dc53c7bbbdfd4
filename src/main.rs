fn main() -> std::process::ExitCode {
    gcluster::cli::main()
}
