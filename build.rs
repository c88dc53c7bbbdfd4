fn main() {
    // The embedding macro sees changed files by itself, but not new ones.
    println!("cargo::rerun-if-changed=plugins");
}
