/* Where a course leads, in double precision. It shares no code with the library. */
#pragma once

#include "tests/optimizer/formulas.h"
#include "tests/rules/course.h"

typedef struct {
    int count;
    model_element *elements[MOST_FORMS]; /* in row-major order; Muon's momentum is `first` */
    double travels[MOST_FORMS];          /* under Muon, the sum of each step's largest move */
} forecast;

/* After steps 1 to `steps`, on this rank of so many. */
forecast forecast_create(const course *plan, int steps, int rank, int ranks);
void forecast_free(forecast *self);
