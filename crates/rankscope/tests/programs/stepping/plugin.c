int plugin(int value) {
  return value * 100; // @plugin
}
