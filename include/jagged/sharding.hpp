// All of <jagged/jagged.hpp>, and exchanges, plans and sharded collections over any Communicator.
#pragma once

#include <jagged/dist/planner.hpp>
#include <jagged/dist/sharded_collections.hpp>
#include <jagged/dist/sharded_optimizer.hpp>
#include <jagged/jagged.hpp>
