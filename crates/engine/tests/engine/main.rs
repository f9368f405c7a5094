mod bench;
mod calls;
mod graphs;
mod items;
mod people;
mod steering;
