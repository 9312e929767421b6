#include "settings.hpp"

void run_on_gpu(const Settings& settings) { refuse_device(settings); }
