#pragma once

/* How many variables gw_setting_describe() knows. */
extern const int gwi_setting_count;
